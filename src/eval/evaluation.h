#pragma once

#include <memory>
#include <string>
#include <vector>

#include "batch/journal.h"
#include "batch/runner.h"
#include "eval/dataset.h"
#include "eval/summary.h"
#include "policy/policy.h"

namespace shoal::eval {

// A task on a model, with its output folder. It lives on rank 0.
class Evaluation final : public Batch {
 public:
  // Checks the data, takes the folder, and checks what an earlier run left there.
  Evaluation(const Task& task, const GenerationOptions& generation, const Session& session,
             const Path& folder, bool retry_failed);

  bool has_work() const { return !pending_.empty(); }
  // Throws an Interruption after a drain.
  void run(Job& job, Coordinator& coordinator);
  // Writes the results, once all items are finished.
  Summary conclude();

  std::optional<BatchItem> next(std::chrono::milliseconds patience) override;
  bool is_at_end() const override { return started_ == pending_.size(); }
  void save() override { journal_.sync(); }

 private:
  struct Attempt;

  Origin find_origin(const GenerationOptions& generation) const;
  std::vector<PreparedRequest> prepare(Attempt& attempt) const;
  bool finish(const Attempt& attempt, Outcome outcome);

  Task task_;
  const Session& session_;
  std::unique_ptr<const policy::Policy> policy_;  // if the model is one
  Dataset dataset_;
  Origin origin_;
  Path folder_;
  Lease lease_;
  Journal journal_;
  std::vector<int64_t> pending_;
  size_t started_ = 0;
};

}  // namespace shoal::eval
