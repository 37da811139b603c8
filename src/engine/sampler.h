#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "layers/step.h"
#include "layers/workspace.h"
#include "models/interface/sample.h"
#include "weights/tensor_table.h"

namespace shoal {

// Samples from logits that are split by vocabulary over a tensor group. Ranks exchange a summary and their
// best few tokens; a whole row travels only if a request's settings need it.
class Sampler {
 public:
  Sampler(Device& device, const Shard& shard, int64_t vocabulary_size, int64_t max_rows);

  int64_t max_rows() const { return max_rows_; }
  // Where the rank's logits for `rows` requests are to be put.
  Tensor logits(int64_t rows) const;

  // Collective. Samples those logits for some of a step's requests. Only the group's first rank gets results.
  StepResult sample(Runtime& runtime, const Step& step, std::span<const SampleRequest> requests);

 private:
  // What all ranks said of one row.
  struct RowReport {
    std::vector<LogitSummary> summaries;
    std::vector<Candidate> candidates;
    std::vector<float> log_sum_exps;  // of runs of the vocabulary, in order
  };

  Range share_of(int index) const;
  int64_t report_bytes(int64_t rows, int64_t candidate_count) const;
  std::vector<RowReport> exchange_summaries(Runtime& runtime, const std::vector<LogitQuery>& queries,
                                            int64_t candidate_count);
  std::vector<Candidate> gather_row(Runtime& runtime, int64_t row);

  Shard shard_;
  Partition vocabulary_;
  int64_t max_rows_;
  int64_t widest_shard_;
  int64_t segments_;  // in that shard, if results are to be reproducible; else 0
  Memory logits_;
  Memory queries_;
  Memory report_;    // summaries, then candidates, then the segments' log-sum-exps
  Memory gathered_;  // every rank's report, or one row
};

}  // namespace shoal
