#include "apps/cli/request_batch.h"

#include <nlohmann/json.hpp>

#include "apps/cli/result_file.h"
#include "apps/runs/image_files.h"
#include "apps/runs/migration.h"
#include "apps/runs/model_origin.h"
#include "apps/runs/resumable.h"
#include "apps/runs/runner.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/result_json.h"

namespace shoal::cli {
namespace {

const std::string& place_of(const RequestSource::Entry& entry) {
  return entry.place.empty() ? entry.label.id : entry.place;
}

std::string write_line(int64_t index, const RequestSource::Entry& entry, std::span<const Result> results) {
  if (entry.batch_line != nullptr) {
    return entry.error ? entry.batch_line->write_failure(index, *entry.error)
                       : entry.batch_line->write_answer(index, results);
  }
  return write_result(entry.label, entry.error ? OrderedJson{{"error", *entry.error}}
                                               : result_fields(results, entry.request.options.logprobs));
}

// It lives on rank 0.
class RequestBatch final : public Batch {
 public:
  // Checks what an earlier run left.
  RequestBatch(const LineCommand& command, const Session& session, LineWork work);

  Journal* journal() const { return output_.journal(); }
  // If not, `run` needs no coordinator.
  bool has_work() const { return !count_ || resumed_.done < *count_; }
  // Returns whether all requests succeeded.
  bool run(Job& job, Coordinator* coordinator);

  std::optional<BatchItem> next(std::chrono::milliseconds patience) override;
  bool is_at_end() const override { return source_->is_at_end(); }
  void save() override;

 private:
  Origin find_origin(const LineCommand& command, const Origin::Entries& settings) const;
  void migrate(Journal& journal);
  void survey();
  BatchItem item_of(int64_t index, RequestSource::Entry entry);

  const Session& session_;
  bool writes_to_file_;
  std::unique_ptr<RequestSource> source_;
  ResultFile output_;
  std::optional<int64_t> count_;  // unknown for a pipe
  Journal::Tally resumed_;
  std::vector<bool> was_done_;  // the journal itself belongs to the finishing thread
  ImageFiles images_;
  std::vector<uint64_t> image_stamps_;  // by request, unless the input is a pipe
  int64_t next_index_ = 0;
};

RequestBatch::RequestBatch(const LineCommand& command, const Session& session, LineWork work)
    : session_(session),
      writes_to_file_(command.output != "-"),
      source_(std::move(work.source)),
      output_(command.output, source_->is_repeatable() ? std::function<Origin()>([&] {
                return find_origin(command, work.settings);
              })
                                                       : nullptr) {
  if (Journal* earlier = journal()) {
    migrate(*earlier);
    if (command.retry_failed) earlier->retry_failed();
    earlier->retry_cut(session.plan().limits.max_model_len);
  }
  if (source_->is_repeatable()) survey();
}

Origin RequestBatch::find_origin(const LineCommand& command, const Origin::Entries& settings) const {
  Origin origin = origin_of(session_.frontend(), command.generation);
  origin.digests["the input"] = source_->digest();
  origin.settings.insert(settings.begin(), settings.end());
  return origin;
}

void RequestBatch::migrate(Journal& journal) {
  int64_t read = 0;
  journal.migrate([&](int64_t index, Journal::Record record) -> std::optional<Journal::Record> {
    std::optional<RequestSource::Entry> entry;
    while (read <= index && !source_->is_at_end()) {
      entry = source_->next(std::chrono::seconds(1));
      read += entry ? 1 : 0;
    }
    if (!entry || read <= index || (entry->error && !record.is_failed)) return std::nullopt;
    const JsonObject line = JsonObject::parse(record.data, "the journal");
    if (!record.is_failed) record.data.insert(record.data.size() - 1, entry->label.data);
    return migrate_record(std::move(record), line,
                          {entry->request, entry->keys, entry->request.images, place_of(*entry)}, journal,
                          images_);
  });
  if (read > 0) source_->rewind();
}

void RequestBatch::survey() {
  const Journal* journal = output_.journal();
  int64_t index = 0;
  while (!source_->is_at_end()) {
    const std::optional<RequestSource::Entry> entry = source_->next(std::chrono::seconds(1));
    if (!entry) continue;
    if (journal != nullptr && journal->rests_on_images(index)) {
      journal->require_same_images(index, images_.digest(entry->request.images), place_of(*entry));
    }
    was_done_.push_back(journal != nullptr && journal->is_done(index));
    image_stamps_.push_back(was_done_.back() ? 0 : ImageFiles::stamp(entry->request.images));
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
    std::string images;
  };
  const auto state = std::make_shared<State>(State{std::move(entry)});
  const auto prepare = [this, state, index] {
    if (state->error) return std::vector<PreparedRequest>();
    const Request request =
        std::exchange(state->request, {.options = {.logprobs = state->request.options.logprobs}});
    if (journal() != nullptr) state->images = images_.digest(request.images);
    std::vector<PreparedRequest> requests =
        state->batch_line != nullptr ? state->batch_line->prepare()
                                     : session_.frontend().prepare_samples(request, state->sample_count);
    if (index < std::ssize(image_stamps_)) {
      ImageFiles::require_unchanged(request.images, image_stamps_[index]);
    }
    return requests;
  };
  const auto finish = [this, state, index](const Outcome& outcome) {
    if (outcome.error) state->error = (state->place.empty() ? "" : state->place + ": ") + *outcome.error;
    if (state->error) {
      log_warning("{}", *state->error);
      state->label.data.clear();
    }
    output_.add(index,
                {state->error.has_value(), state->images, write_line(index, *state, outcome.results),
                 limiting_context(session_, state->error ? std::span<const Result>() : outcome.results)});
    return !state->error;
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
  std::vector<Journal*> journals;
  job.on_rank_zero([&] {
    std::error_code absent;
    if (command.output != "-" && std::filesystem::is_regular_file(command.output, absent) &&
        std::filesystem::equivalent(command.input, command.output, absent)) {
      fail("{}: is both --input and --output, and would be overwritten", command.output);
    }
    batch = std::make_unique<RequestBatch>(command, session, open_work());
    if (Journal* journal = batch->journal()) journals.push_back(journal);
  });
  bool has_succeeded = true;
  run_resumable(job, session, journals, batch != nullptr && batch->has_work(),
                [&](Coordinator* coordinator) { has_succeeded = batch->run(job, coordinator); });
  return has_succeeded;
}

}  // namespace shoal::cli
