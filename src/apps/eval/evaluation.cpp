#include "apps/eval/evaluation.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

#include "apps/eval/pages/report.h"
#include "apps/eval/results/figures.h"
#include "apps/eval/results/files.h"
#include "apps/eval/results/seen_prompt.h"
#include "apps/runs/migration.h"
#include "apps/runs/model_origin.h"
#include "apps/runs/resumable.h"
#include "base/error.h"
#include "base/log.h"
#include "image/image.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

namespace fs = std::filesystem;

Path make_folder(const Path& folder, const Path& data) {
  create_folder(folder);
  for (const char* name : {"journal.jsonl", "predictions.jsonl", "submission.json", "summary.json"}) {
    if (std::error_code ignored; fs::equivalent(folder / name, data, ignored)) {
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
  std::string seen_prompt;
  uint64_t image_stamp = 0;  // at the start of the run
};

Evaluation::Evaluation(const Task& task, const GenerationOptions& generation, const Session& session,
                       const Frontend& frontend, const Path& folder, bool retry_failed)
    : task_(task),
      session_(session),
      frontend_(frontend),
      policy_(policy_for(task, session)),
      dataset_(task, generation, policy_),
      figures_(figure_names(task, dataset_)),
      preamble_(task, generation, dataset_, frontend.has_chat_format()),
      judge_(task, frontend.text().loaded),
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
    const Item item = this->item(index);
    if (!journal_.is_done(index)) pending_.emplace_back(index, ImageFiles::stamp(images_of(item)));
    if (journal_.rests_on_images(index)) {
      journal_.require_same_images(index, images_.digest(images_of(item)), item.place);
    }
  }
  remove_partial_files(folder_);
}

Item Evaluation::item(int64_t index) const {
  Item item = dataset_.item(index);
  item.request = preamble_.request_of(item, index);
  return item;
}

// Text is scored again, so that one summary never mixes two versions' rules.
std::optional<Journal::Record> Evaluation::migrate(int64_t index, Journal::Record record) const {
  const Item item = dataset_.item(index);
  FinishedItem finished = FinishedItem::from_json(record.data);
  const JsonObject old_line = JsonObject::parse(finished.line, "the journal");
  const Metric metric = dataset_.metric();
  const bool is_text = policy_ == nullptr && !task_.by_likelihood && metric != Metric::perplexity &&
                       metric != Metric::pointing;
  // Version 1 found no answer in some columns.
  if (!is_text && metric != Metric::none && !old_line.json().contains("score")) return std::nullopt;
  if (is_text && !record.is_failed) {
    const Judgement judgement = judge_.judge_completion(
        item, {}, {.text = finished.text, .token_ids = finished.token_ids, .points = finished.points});
    OrderedJson fields = OrderedJson::parse(finished.line);
    for (const char* key : {"id", "prediction", "answers", "score"}) fields.erase(key);
    finished.score = judgement.score;
    finished.line = prediction_line(std::move(fields), item, task_, metric, {judgement});
  } else {
    finished.line.insert(finished.line.size() - 1, item.data);
  }
  finished.data_bytes = item.data.size();
  record.data = finished.to_json();
  return migrate_record(std::move(record), old_line,
                        {item.request, item.setting_keys, images_of(item), item.place}, journal_, images_);
}

Origin Evaluation::find_origin(const GenerationOptions& generation) const {
  Origin origin = origin_of(frontend_, generation);
  origin.digests[kDataDigest] = dataset_.digest();
  if (const std::optional<std::string> examples = preamble_.digest()) {
    origin.digests["the few-shot data"] = *examples;
  }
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
  hardware_ = session_.hardware_description();
  Progress progress(dataset_.size(), dataset_.size() - std::ssize(pending_), /*may_draw=*/true);
  if (!run_batch(*this, job, session_.plan(), coordinator, progress).is_complete) throw_drained();
}

std::optional<BatchItem> Evaluation::next(std::chrono::milliseconds /*patience*/) {
  if (is_at_end()) return std::nullopt;
  const auto [index, image_stamp] = pending_[started_++];
  const auto attempt =
      std::make_shared<Attempt>(Attempt{.index = index, .item = item(index), .image_stamp = image_stamp});
  return BatchItem{[this, attempt] { return prepare(*attempt); },
                   [this, attempt](Outcome outcome) { return finish(*attempt, std::move(outcome)); }};
}

std::vector<PreparedRequest> Evaluation::prepare_scores(const Item& item) const {
  Request request = item.request;
  request.options.return_prompt_ids = true;
  const std::vector<std::string>& completions = task_.by_likelihood ? item.choices : item.answers;
  if (completions.empty()) {
    // Not the plan's context, which can depend on the layout.
    return frontend_.prepare_windows(
        request, session_.options().max_model_len.value_or(session_.model().max_positions));
  }
  // As in lm-evaluation-harness, white space at the end of a raw prompt is scored with the completion.
  std::optional<std::string> delimiter = task_.target_delimiter;
  if (delimiter && request.prompt && (request.options.raw || !frontend_.has_chat_format())) {
    const std::string_view words = trimmed(*request.prompt);
    const size_t end =
        words.empty() ? request.prompt->size() : words.data() + words.size() - request.prompt->data();
    delimiter->insert(0, *request.prompt, end);
    request.prompt->resize(end);
  }
  std::vector<PreparedRequest> requests;
  requests.reserve(completions.size());
  for (const std::string& completion : completions) {
    requests.push_back(frontend_.prepare_scoring(request, completion, delimiter));
  }
  return requests;
}

std::vector<PreparedRequest> Evaluation::prepare(Attempt& attempt) const {
  const Item& item = attempt.item;
  attempt.images = images_.digest(images_of(item));
  std::vector<PreparedRequest> requests =
      task_.scores_text() ? prepare_scores(item) : frontend_.prepare_samples(item.request, item.sample_count);
  const auto& first = requests.front().sequence;
  const bool has_completion = task_.by_likelihood || (task_.scores_text() && item.has_answer());
  attempt.prompt = judge_.facts_of(first.prompt);
  attempt.seen_prompt = text_as_seen(
      first.prompt, std::ssize(first.prompt.token_ids) - (has_completion ? first.scored_tokens : 0),
      frontend_.text().loaded);
  return requests;
}

bool Evaluation::finish(const Attempt& attempt, Outcome outcome) {
  const Item& item = attempt.item;
  const GenerationOptions& options = item.request.options;
  const Metric metric = dataset_.metric();
  std::vector<Result> completions;
  Verdict verdict;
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
      verdict = {judge_likelihoods(item, log_likelihoods)};
    } else if (metric == Metric::perplexity) {
      completions = {as_completion(outcome.results, item.has_answer() ? item.answers[0] : "",
                                   options.return_prompt_ids)};
      verdict = {judge(metric, item, completions.front())};
    } else {
      completions = std::move(outcome.results);
      verdict = judge_.judge_samples(item, attempt.prompt, completions);
    }
    ImageFiles::require_unchanged(images_of(item), attempt.image_stamp);
  } catch (const InputError& error) {
    completions = {{.error = fmt::format("{}: {}", item.place, error.what())}};
    verdict = {{score_of_failure(metric, item)}};
    log_likelihoods.clear();
    log_warning("{}: {}", item.place, error.what());
  }
  OrderedJson fields = result_fields(completions, options.logprobs);
  if (!log_likelihoods.empty()) fields["log_likelihoods"] = log_likelihoods;
  record(attempt, outcome,
         {prediction_line(std::move(fields), item, task_, metric, verdict), verdict.whole.score},
         completions);
  return !completions.front().error;
}

void Evaluation::record(const Attempt& attempt, const Outcome& outcome, FinishedItem finished,
                        std::span<const Result> completions) {
  const auto [tp, pp, dp] = session_.plan().layout;
  finished.logprobs = completions.front().logprobs;
  finished.first_token_seconds = outcome.first_token_seconds;
  finished.seconds = outcome.seconds;
  finished.layout = fmt::format("tp {}, pp {}, dp {}, {}", tp, pp, dp, session_.has_gpus() ? "cuda" : "cpu");
  finished.fallbacks = session_.kernel_report().fallbacks;
  finished.data_bytes = attempt.item.data.size();
  finished.prompt = attempt.seen_prompt;
  finished.hardware = hardware_;
  for (const std::string& source : attempt.item.request.images) {
    if (!is_url(source)) finished.image_files.push_back(fs::absolute(source));
  }
  if (!dataset_.originals().empty()) finished.original = dataset_.originals()[attempt.index];
  const bool has_failed = completions.front().error.has_value();
  journal_.append(attempt.index,
                  {has_failed, attempt.images, finished.to_json(),
                   limiting_context(session_, has_failed ? std::span<const Result>() : completions)});
}

Summary Evaluation::conclude() {
  const int64_t resumed = dataset_.size() - std::ssize(std::exchange(pending_, {}));
  Summary summary({task_, session_.options().model, folder_, origin_, resumed}, dataset_, journal_);
  lease_.confirm();
  if (!are_files_up_to_date(summary)) {
    write_item_files(summary, dataset_, journal_);
    write_report(summary, dataset_, journal_);
  }
  // It comes last, and so vouches for the others.
  replace_file(folder_ / "summary.json", summary.to_json());
  return summary;
}

}  // namespace shoal::eval
