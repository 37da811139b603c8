#pragma once

#include <memory>
#include <string>
#include <vector>

#include "apps/eval/completion_judge.h"
#include "apps/eval/dataset.h"
#include "apps/eval/summary.h"
#include "apps/runs/image_files.h"
#include "apps/runs/journal.h"
#include "apps/runs/runner.h"

namespace shoal::eval {

// A task on a model, with its output folder. It lives on rank 0.
class Evaluation final : public Batch {
 public:
  // Checks the data, takes the folder, and checks what an earlier run left there.
  Evaluation(const Task& task, const GenerationOptions& generation, const Session& session,
             const Path& folder, bool retry_failed);

  Journal& journal() { return journal_; }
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
  std::optional<Journal::Record> migrate(int64_t index, Journal::Record record) const;

  Task task_;
  const Session& session_;
  const Policy* policy_;  // if the model is one
  Dataset dataset_;
  CompletionJudge judge_;
  Origin origin_;
  Path folder_;
  Lease lease_;
  Journal journal_;
  ImageFiles images_;
  std::vector<std::pair<int64_t, uint64_t>> pending_;  // items, with the stamps of their images
  size_t started_ = 0;
};

}  // namespace shoal::eval
