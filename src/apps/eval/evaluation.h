#pragma once

#include <memory>
#include <string>
#include <vector>

#include "apps/eval/data/dataset.h"
#include "apps/eval/data/preamble.h"
#include "apps/eval/results/summary.h"
#include "apps/eval/scoring/completion_judge.h"
#include "apps/runs/image_files.h"
#include "apps/runs/journal.h"
#include "apps/runs/runner.h"

namespace shoal::eval {

// A task on a model, with its output folder. It lives on rank 0.
class Evaluation final : public Batch {
 public:
  // Checks the data, takes the folder, and checks what an earlier run left there. The frontend is the
  // session's, or one with the task's own image settings.
  Evaluation(const Task& task, const GenerationOptions& generation, const Session& session,
             const Frontend& frontend, const Path& folder, bool retry_failed);

  Journal& journal() { return journal_; }
  // Those that its summary will have.
  const std::vector<std::string>& figures() const { return figures_; }
  void log_resumption(std::string_view prefix) const {
    shoal::log_resumption(journal_.tally(dataset_.size()), dataset_.size(), prefix);
  }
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

  // With its preamble.
  Item item(int64_t index) const;
  Origin find_origin(const GenerationOptions& generation) const;
  std::vector<PreparedRequest> prepare(Attempt& attempt) const;
  std::vector<PreparedRequest> prepare_scores(const Item& item) const;
  void record(const Attempt& attempt, const Outcome& outcome, FinishedItem finished,
              std::span<const Result> completions);
  bool finish(const Attempt& attempt, Outcome outcome);
  std::optional<Journal::Record> migrate(int64_t index, Journal::Record record) const;

  Task task_;
  const Session& session_;
  const Frontend& frontend_;
  const Policy* policy_;  // if the model is one
  Dataset dataset_;
  std::vector<std::string> figures_;
  Preamble preamble_;
  CompletionJudge judge_;
  Origin origin_;
  Path folder_;
  Lease lease_;
  Journal journal_;
  ImageFiles images_;
  std::vector<std::pair<int64_t, uint64_t>> pending_;  // items, with the stamps of their images
  size_t started_ = 0;
  std::string hardware_;
};

}  // namespace shoal::eval
