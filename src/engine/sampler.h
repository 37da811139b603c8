#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cluster/placement/plan.h"
#include "engine/logit_adjuster.h"
#include "engine/token_choice.h"
#include "layers/workspace.h"
#include "models/interface/sample.h"

namespace shoal {

// Samples from logits that are split by vocabulary over a tensor group. They stay on the devices, and ranks
// exchange a summary and a few tokens for each row. A whole row travels only to report more than
// kMaxCandidates of its log-probabilities.
class Sampler {
 public:
  Sampler(Device& device, const Shard& shard, int64_t vocabulary_size, const Limits& limits);

  int64_t max_rows() const { return max_rows_; }
  // Of Device::log_sum_exps, or 0 if it does not use that.
  int64_t segment() const { return segments_ > 0 ? vocabulary_.segment_size() : 0; }
  // Where the rank's logits for `rows` requests are to be put.
  Tensor logits(int64_t rows) const;
  const LogitAdjuster& adjuster() const { return adjuster_; }

  // Collective. Samples those logits for some of a step's requests. Only the group's first rank gets results.
  StepResult sample(Runtime& runtime, const Step& step, const DeviceStep& uploaded,
                    std::span<const SampleRequest> requests);

 private:
  struct ReportLayout;
  struct RowReport;

  Range share_of(int index) const;
  void make_report(Device& device, const ReportLayout& layout, std::span<const SampleRequest> requests,
                   std::span<const Draw> draws, Tensor adjusted);
  // The first `bytes` of every rank's report, or nothing on a rank that does not read them.
  std::vector<std::byte> exchange(Runtime& runtime, int64_t bytes, bool is_read_by_all);
  void answer_questions(Runtime& runtime, Tensor adjusted, std::span<RowReport> reports);
  std::vector<Candidate> gather_row(Runtime& runtime, int64_t row);

  Shard shard_;
  Partition vocabulary_;
  int64_t max_rows_;
  int64_t widest_shard_;
  int64_t segments_;  // in that shard, if results are to be reproducible; else 0
  LogitAdjuster adjuster_;
  Memory logits_;
  Memory queries_;
  Memory report_;
  Memory gathered_;  // every rank's report, or one row
};

}  // namespace shoal
