#include "cli/request_batch.h"

#include "batch/runner.h"
#include "batch/session_origin.h"
#include "cli/result_file.h"
#include "core/error.h"
#include "core/log.h"
#include "engine/request_json.h"

namespace shoal::cli {
namespace {

// It lives on rank 0.
class RequestBatch final : public Batch {
 public:
  // Checks what an earlier run left.
  RequestBatch(const LineCommand& command, const Session& session, LineWork work);

  // If not, `run` needs no coordinator.
  bool has_work() const { return !count_ || resumed_.done < *count_; }
  // Returns whether all requests succeeded.
  bool run(Job& job, Coordinator* coordinator);

  std::optional<BatchItem> next(std::chrono::milliseconds patience) override;
  bool is_at_end() const override { return source_->is_at_end(); }
  void save() override;

 private:
  Origin find_origin(const LineCommand& command, const Origin::Entries& settings) const;
  void survey();
  BatchItem item_of(int64_t index, RequestSource::Entry entry);

  const Session& session_;
  bool writes_to_file_;
  std::unique_ptr<RequestSource> source_;
  std::function<PreparedRequest(const Request&)> prepare_;
  ResultFile output_;
  std::optional<int64_t> count_;  // unknown for a pipe
  Journal::Tally resumed_;
  std::vector<bool> was_done_;  // the journal itself belongs to the finishing thread
  int64_t next_index_ = 0;
};

RequestBatch::RequestBatch(const LineCommand& command, const Session& session, LineWork work)
    : session_(session),
      writes_to_file_(command.output != "-"),
      source_(std::move(work.source)),
      prepare_(std::move(work.prepare)),
      output_(command.output, source_->is_repeatable() ? std::function<Origin()>([&] {
                return find_origin(command, work.settings);
              })
                                                       : nullptr) {
  if (output_.journal() != nullptr && command.retry_failed) output_.journal()->retry_failed();
  if (source_->is_repeatable()) survey();
}

Origin RequestBatch::find_origin(const LineCommand& command, const Origin::Entries& settings) const {
  Origin origin = origin_of(session_, command.generation);
  origin.digests["the input"] = source_->digest();
  origin.settings.insert(settings.begin(), settings.end());
  return origin;
}

void RequestBatch::survey() {
  const Journal* journal = output_.journal();
  int64_t index = 0;
  while (!source_->is_at_end()) {
    const std::optional<RequestSource::Entry> entry = source_->next(std::chrono::seconds(1));
    if (!entry) continue;
    if (journal != nullptr && journal->rests_on_pictures(index)) {
      journal->require_same_pictures(index, entry->request.images,
                                     entry->place.empty() ? entry->id : entry->place);
    }
    was_done_.push_back(journal != nullptr && journal->is_done(index));
    ++index;
  }
  source_->rewind();
  count_ = index;
  if (journal != nullptr) resumed_ = journal->tally(index);
  log_resumption(resumed_, index);
}

bool RequestBatch::run(Job& job, Coordinator* coordinator) {
  output_.begin();
  BatchTotals totals = {.is_complete = true};
  if (coordinator != nullptr) {
    Progress progress(count_, resumed_.done, writes_to_file_);
    totals = run_batch(*this, job, session_.plan(), *coordinator, progress);
  }
  output_.close(count_.value_or(next_index_));
  if (!totals.is_complete) throw_drained();
  return totals.failed + resumed_.failed == 0;
}

std::optional<BatchItem> RequestBatch::next(std::chrono::milliseconds patience) {
  while (std::optional<RequestSource::Entry> entry = source_->next(patience)) {
    const int64_t index = next_index_++;
    if (index >= std::ssize(was_done_) || !was_done_[index]) return item_of(index, *std::move(entry));
  }
  return std::nullopt;
}

BatchItem RequestBatch::item_of(int64_t index, RequestSource::Entry entry) {
  struct State : RequestSource::Entry {
    std::string pictures;
  };
  const auto state = std::make_shared<State>(State{std::move(entry)});
  const auto prepare = [this, state] {
    std::vector<PreparedRequest> requests;
    if (state->error) return requests;
    const Request request = std::move(state->request);
    state->pictures = digest_of_pictures(request.images);
    requests.push_back(prepare_(request));
    return requests;
  };
  const auto finish = [this, state, index](Outcome outcome) {
    if (outcome.error) state->error = (state->place.empty() ? "" : state->place + ": ") + *outcome.error;
    const Result result = state->error ? Result{.error = state->error} : std::move(outcome.results.front());
    if (result.error) log_warning("{}", *result.error);
    output_.add(index, {result.error.has_value(), state->pictures, write_result(state->id, result)});
    return !result.error;
  };
  return {prepare, finish};
}

void RequestBatch::save() {
  if (output_.journal() != nullptr) output_.journal()->sync();
}

}  // namespace

bool answer_lines(const LineCommand& command, Job& job, Session& session,
                  const std::function<LineWork()>& open_work) {
  std::unique_ptr<RequestBatch> batch;
  job.on_rank_zero([&] {
    std::error_code absent;
    if (command.output != "-" && std::filesystem::is_regular_file(command.output, absent) &&
        std::filesystem::equivalent(command.input, command.output, absent)) {
      fail("{}: is both --input and --output, and would be overwritten", command.output);
    }
    batch = std::make_unique<RequestBatch>(command, session, open_work());
  });
  bool has_succeeded = true;
  if (job.all_gather(batch != nullptr && batch->has_work() ? 1 : 0).front() == 1) {
    session.run([&](Coordinator& coordinator) { has_succeeded = batch->run(job, &coordinator); });
  } else {
    job.on_rank_zero([&] { has_succeeded = batch->run(job, nullptr); });
  }
  return has_succeeded;
}

}  // namespace shoal::cli
