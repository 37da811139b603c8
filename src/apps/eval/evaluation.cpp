#include "apps/eval/evaluation.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

#include "apps/eval/finished_item.h"
#include "apps/eval/results.h"
#include "apps/runs/migration.h"
#include "apps/runs/resumable.h"
#include "apps/runs/session_origin.h"
#include "base/error.h"
#include "base/log.h"

namespace shoal::eval {
namespace {

namespace fs = std::filesystem;

Path make_folder(const Path& folder, const Path& data) {
  std::error_code error;
  if (!fs::create_directories(folder, error) && error) {
    fail("{}: cannot make this folder: {}", folder.string(), error.message());
  }
  for (const char* name : {"journal.jsonl", "predictions.jsonl", "submission.json", "summary.json"}) {
    if (fs::equivalent(folder / name, data, error)) {
      fail("{}: is --data, and would be overwritten; choose another --output", data.string());
    }
  }
  for (const char* name : {"predictions.jsonl", "results.h5", "submission.json", "summary.json"}) {
    if (!path_exists(folder / name) || path_exists(folder / "journal.jsonl")) continue;
    fail(
        "{}: holds the results of another run, whose journal is gone; delete it to start again, or choose "
        "another --output",
        folder.string());
  }
  return folder;
}

const Policy* policy_for(const Task& task, const Session& session) {
  const Metric metric = task.metric.value_or(Metric::none);
  const bool is_policy = session.frontend().policy() != nullptr;
  if (metric != Metric::none && is_policy != (metric == Metric::action_mse)) {
    fail("{}: gives {}, which --metric {} does not score", session.options().model,
         is_policy ? "actions" : "text", name_of(metric));
  }
  return session.frontend().policy();
}

std::vector<std::string> images_of(const Item& item) {
  std::vector<std::string> sources = item.request.images;
  sources.insert(sources.end(), item.masks.begin(), item.masks.end());
  return sources;
}

// The tokens that were scored, as if the model had generated them.
Result as_completion(std::span<const Result> parts, std::string text, bool with_prompt_ids) {
  Result completion = {
      .text = std::move(text),
      .prompt_tokens = parts.front().prompt_tokens - std::ssize(parts.front().prompt_logprobs)};
  for (const Result& part : parts) {
    std::ranges::copy(std::span(part.prompt_token_ids).last(part.prompt_logprobs.size()),
                      std::back_inserter(completion.token_ids));
    std::ranges::copy(part.prompt_logprobs, std::back_inserter(completion.logprobs));
    std::ranges::copy(part.prompt_top_logprobs, std::back_inserter(completion.top_logprobs));
  }
  if (with_prompt_ids) {
    completion.prompt_token_ids = parts.front().prompt_token_ids;
    completion.prompt_token_ids.resize(completion.prompt_tokens);
  }
  return completion;
}

}  // namespace

struct Evaluation::Attempt {
  int64_t index = 0;
  Item item;
  std::string images;  // their digest
  PromptFacts prompt;
  uint64_t image_stamp = 0;  // at the start of the run
};

Evaluation::Evaluation(const Task& task, const GenerationOptions& generation, const Session& session,
                       const Path& folder, bool retry_failed)
    : task_(task),
      session_(session),
      policy_(policy_for(task, session)),
      dataset_(task, generation, policy_),
      judge_(task, dataset_.metric(), session.frontend().text().loaded),
      origin_(find_origin(generation)),
      folder_(make_folder(folder, task.data)),
      lease_(folder_ / "lease", folder_),
      journal_(folder_ / "journal.jsonl", folder_, origin_, lease_) {
  journal_.migrate(
      [this](int64_t index, Journal::Record record) { return migrate(index, std::move(record)); });
  if (retry_failed) journal_.retry_failed();
  journal_.retry_cut(session.plan().limits.max_model_len);
  for (int64_t index = 0; index < dataset_.size(); ++index) {
    if (journal_.is_done(index) && !journal_.rests_on_images(index)) continue;
    const Item item = dataset_.item(index);
    if (!journal_.is_done(index)) pending_.emplace_back(index, ImageFiles::stamp(images_of(item)));
    if (journal_.rests_on_images(index)) {
      journal_.require_same_images(index, images_.digest(images_of(item)), item.place);
    }
  }
  remove_partial_files(folder_);
  log_resumption(journal_.tally(dataset_.size()), dataset_.size());
}

// Text is scored again, so that one summary never mixes two versions' rules.
std::optional<Journal::Record> Evaluation::migrate(int64_t index, Journal::Record record) const {
  const Item item = dataset_.item(index);
  FinishedItem finished = FinishedItem::from_json(record.data);
  const JsonObject old_line = JsonObject::parse(finished.line, "the journal");
  const Metric metric = dataset_.metric();
  const bool is_text = policy_ == nullptr && !task_.by_likelihood && metric != Metric::perplexity &&
                       metric != Metric::pointing;
  if (is_text && !record.is_failed) {
    const Judgement judgement = judge_.judge_completion(
        item, {}, {.text = finished.text, .token_ids = finished.token_ids, .points = finished.points});
    OrderedJson fields = OrderedJson::parse(finished.line);
    for (const char* key : {"id", "prediction", "answers", "score"}) fields.erase(key);
    finished.score = judgement.score;
    finished.line = prediction_line(std::move(fields), item, metric, judgement);
  } else {
    finished.line.insert(finished.line.size() - 1, item.data);
  }
  finished.data_bytes = item.data.size();
  record.data = finished.to_json();
  return migrate_record(std::move(record), old_line,
                        {item.request, item.setting_keys, images_of(item), item.place}, journal_, images_);
}

Origin Evaluation::find_origin(const GenerationOptions& generation) const {
  Origin origin = origin_of(session_, generation);
  origin.digests["the data"] = dataset_.digest();
  origin.settings.merge(settings_that_change_results(task_options(), task_));
  origin.settings.merge(settings_that_change_results(observation_options(), task_.observation));
  origin.settings.try_emplace("metric", name_of(Metric::none));  // the journal's format has it in any case
  const std::optional<int64_t> window = session_.options().max_model_len;
  if (window && task_.metric == Metric::perplexity) {
    origin.settings["max-model-len"] = std::to_string(*window);
  }
  return origin;
}

void Evaluation::run(Job& job, Coordinator& coordinator) {
  Progress progress(dataset_.size(), dataset_.size() - std::ssize(pending_), /*may_draw=*/true);
  if (!run_batch(*this, job, session_.plan(), coordinator, progress).is_complete) throw_drained();
}

std::optional<BatchItem> Evaluation::next(std::chrono::milliseconds /*patience*/) {
  if (is_at_end()) return std::nullopt;
  const auto [index, image_stamp] = pending_[started_++];
  const auto attempt = std::make_shared<Attempt>(
      Attempt{.index = index, .item = dataset_.item(index), .image_stamp = image_stamp});
  return BatchItem{[this, attempt] { return prepare(*attempt); },
                   [this, attempt](Outcome outcome) { return finish(*attempt, std::move(outcome)); }};
}

std::vector<PreparedRequest> Evaluation::prepare(Attempt& attempt) const {
  const Frontend& frontend = session_.frontend();
  const Item& item = attempt.item;
  attempt.images = images_.digest(images_of(item));
  Request request = item.request;
  std::vector<PreparedRequest> requests;
  if (task_.by_likelihood || task_.metric == Metric::perplexity) {
    request.options.return_prompt_ids = true;
    for (const std::string& completion : task_.by_likelihood ? item.choices : item.answers) {
      requests.push_back(frontend.prepare_scoring(request, completion));
    }
    // Not the plan's context, which can depend on the layout.
    const int64_t window = session_.options().max_model_len.value_or(session_.model().max_positions);
    return requests.empty() ? frontend.prepare_windows(request, window) : std::move(requests);
  }
  requests = frontend.prepare_samples(request, item.sample_count);
  attempt.prompt = judge_.facts_of(requests.back().sequence.prompt);
  return requests;
}

bool Evaluation::finish(const Attempt& attempt, Outcome outcome) {
  const Item& item = attempt.item;
  const GenerationOptions& options = item.request.options;
  const Metric metric = dataset_.metric();
  std::vector<Result> completions;
  Judgement judgement;
  std::vector<double> log_likelihoods;
  try {
    if (outcome.error) throw InputError(*outcome.error);
    if (task_.by_likelihood) {
      for (const Result& choice : outcome.results) {
        log_likelihoods.push_back(
            std::accumulate(choice.prompt_logprobs.begin(), choice.prompt_logprobs.end(), 0.0));
      }
      const size_t best = std::ranges::max_element(log_likelihoods) - log_likelihoods.begin();
      completions = {
          as_completion({&outcome.results[best], 1}, item.choices[best], options.return_prompt_ids)};
      judgement = judge_likelihoods(item, log_likelihoods);
    } else if (metric == Metric::perplexity) {
      completions = {as_completion(outcome.results, item.has_answer() ? item.answers[0] : "",
                                   options.return_prompt_ids)};
      judgement = judge(metric, item, completions.front());
    } else {
      completions = std::move(outcome.results);
      judgement = judge_.judge_samples(item, attempt.prompt, completions);
    }
    ImageFiles::require_unchanged(images_of(item), attempt.image_stamp);
  } catch (const InputError& error) {
    completions = {{.error = fmt::format("{}: {}", item.place, error.what())}};
    judgement = {score_of_failure(metric, item)};
    log_likelihoods.clear();
    log_warning("{}: {}", item.place, error.what());
  }
  const bool has_failed = completions.front().error.has_value();
  OrderedJson fields = result_fields(completions, options.logprobs);
  if (!log_likelihoods.empty()) fields["log_likelihoods"] = log_likelihoods;

  const auto [tp, pp, dp] = session_.plan().layout;
  const FinishedItem finished = {
      .line = prediction_line(std::move(fields), item, metric, judgement),
      .score = judgement.score,
      .logprobs = std::move(completions.front().logprobs),
      .first_token_seconds = outcome.first_token_seconds,
      .seconds = outcome.seconds,
      .layout = fmt::format("tp {}, pp {}, dp {}, {}", tp, pp, dp, session_.has_gpus() ? "cuda" : "cpu"),
      .fallbacks = session_.kernel_report().fallbacks,
      .data_bytes = item.data.size()};
  journal_.append(attempt.index,
                  {has_failed, attempt.images, finished.to_json(),
                   limiting_context(session_, has_failed ? std::span<const Result>() : completions)});
  return !has_failed;
}

Summary Evaluation::conclude() {
  Summary summary({task_, session_.options().model, origin_, dataset_.size() - std::ssize(pending_)},
                  dataset_, journal_);
  lease_.confirm();
  write_results(folder_, summary, dataset_, journal_);
  return summary;
}

}  // namespace shoal::eval
