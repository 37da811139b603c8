#include "eval/evaluation.h"

#include <algorithm>
#include <numeric>

#include "batch/session_origin.h"
#include "core/digest.h"
#include "core/error.h"
#include "core/log.h"
#include "eval/finished_item.h"
#include "eval/results.h"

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
  return folder;
}

std::unique_ptr<const policy::Policy> policy_for(const Task& task, const Session& session) {
  const Metric metric = task.metric.value_or(Metric::none);
  const bool is_policy = session.model().is_policy;
  if (metric != Metric::none && is_policy != (metric == Metric::action_mse)) {
    fail("{}: gives {}, which --metric {} does not score", session.options().model,
         is_policy ? "actions" : "text", name_of(metric));
  }
  return is_policy ? std::make_unique<const policy::Policy>(session) : nullptr;
}

std::vector<std::string> pictures_of(const Item& item) {
  std::vector<std::string> sources = item.request.images;
  sources.insert(sources.end(), item.masks.begin(), item.masks.end());
  return sources;
}

// The tokens that were scored, as if the model had drawn them.
Result as_reply(std::span<const Result> parts, std::string text) {
  Result reply = {.text = std::move(text),
                  .prompt_tokens = parts.front().prompt_tokens - std::ssize(parts.front().prompt_logprobs)};
  for (const Result& part : parts) {
    std::ranges::copy(std::span(part.prompt_token_ids).last(part.prompt_logprobs.size()),
                      std::back_inserter(reply.token_ids));
    std::ranges::copy(part.prompt_logprobs, std::back_inserter(reply.logprobs));
  }
  return reply;
}

}  // namespace

struct Evaluation::Attempt {
  int64_t index = 0;
  Item item;
  std::string pictures;  // their digest
  int64_t width = 0;     // of the first
  int64_t height = 0;
};

Evaluation::Evaluation(const Task& task, const GenerationOptions& generation, const Session& session,
                       const Path& folder, bool retry_failed)
    : task_(task),
      session_(session),
      policy_(policy_for(task, session)),
      dataset_(task, generation, policy_ != nullptr),
      origin_(find_origin(generation)),
      folder_(make_folder(folder, task.data)),
      lease_(folder_ / "lease", folder_),
      journal_(folder_ / "journal.jsonl", folder_, origin_, lease_) {
  if (retry_failed) journal_.retry_failed();
  for (int64_t index = 0; index < dataset_.size(); ++index) {
    if (!journal_.is_done(index)) pending_.push_back(index);
    if (!journal_.rests_on_pictures(index)) continue;
    const Item item = dataset_.item(index);
    journal_.require_same_pictures(index, pictures_of(item), item.place);
  }
  remove_partial_files(folder_);
  log_resumption(journal_.tally(dataset_.size()), dataset_.size());
}

// --limit and --group-by change no item's result, so they may change between runs.
Origin Evaluation::find_origin(const GenerationOptions& generation) const {
  Origin origin = origin_of(session_, generation);
  origin.digests["the data"] = digest_of_file(task_.data);
  origin.settings["metric"] = name_of(task_.metric.value_or(Metric::none));
  if (task_.num_steps) origin.settings["num-steps"] = std::to_string(*task_.num_steps);
  if (task_.by_likelihood) origin.settings["choose-by"] = "likelihood";
  for (const auto& [flag, value] : {std::pair{"id-column", task_.id_column},
                                    {"prompt-column", task_.prompt_column},
                                    {"image-column", task_.image_column},
                                    {"answer-column", task_.answer_column},
                                    {"choices-column", task_.choices_column},
                                    {"prompt-template", task_.prompt_template},
                                    {"choice-template", task_.choice_template}}) {
    if (value) origin.settings[flag] = *value;
  }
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
  const int64_t index = pending_[started_++];
  const auto attempt = std::make_shared<Attempt>(Attempt{index, dataset_.item(index)});
  return BatchItem{[this, attempt] { return prepare(*attempt); },
                   [this, attempt](Outcome outcome) { return finish(*attempt, std::move(outcome)); }};
}

std::vector<PreparedRequest> Evaluation::prepare(Attempt& attempt) const {
  const Frontend& frontend = session_.frontend();
  const Item& item = attempt.item;
  attempt.pictures = digest_of_pictures(pictures_of(item));
  Request request = std::move(attempt.item.request);
  std::vector<PreparedRequest> requests;
  if (task_.by_likelihood || task_.metric == Metric::perplexity) {
    request.options.return_prompt_ids = true;
    for (const std::string& reply : task_.by_likelihood ? item.choices : item.answers) {
      requests.push_back(frontend.prepare_scoring(request, reply));
    }
    // Not the plan's context, which can depend on the layout.
    const int64_t window = session_.options().max_model_len.value_or(session_.model().max_positions);
    return requests.empty() ? frontend.prepare_windows(request, window) : std::move(requests);
  }
  requests.push_back(policy_ != nullptr ? policy_->prepare(request) : frontend.prepare(request));
  if (const std::vector<PromptImage>& images = requests.back().sequence.prompt.images; !images.empty()) {
    attempt.width = images.front().width;
    attempt.height = images.front().height;
  }
  return requests;
}

bool Evaluation::finish(const Attempt& attempt, Outcome outcome) {
  const Item& item = attempt.item;
  const Metric metric = dataset_.metric();
  Result reply;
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
      reply = as_reply({&outcome.results[best], 1}, item.choices[best]);
      judgement = judge_likelihoods(item, log_likelihoods);
    } else {
      reply = metric == Metric::perplexity
                  ? as_reply(outcome.results, item.has_answer() ? item.answers[0] : "")
                  : std::move(outcome.results.front());
      // A letter or a count is found even without an answer, for the submission.
      const bool has_prediction = task_.metric == Metric::multiple_choice || task_.metric == Metric::count;
      judgement = judge(has_prediction ? *task_.metric : metric, item, reply, attempt.width, attempt.height);
    }
  } catch (const InputError& error) {
    reply = {.error = fmt::format("{}: {}", item.place, error.what())};
    judgement = {score_of_failure(metric, item)};
    log_warning("{}", *reply.error);
  }
  const auto [tp, pp, dp] = session_.plan().layout;
  const FinishedItem finished = {
      .line = prediction_line(item, reply, metric, judgement, log_likelihoods),
      .score = judgement.score,
      .logprobs = std::move(reply.logprobs),
      .first_token_seconds = outcome.first_token_seconds,
      .seconds = outcome.seconds,
      .layout = fmt::format("tp {}, pp {}, dp {}, {}", tp, pp, dp, session_.has_gpus() ? "cuda" : "cpu")};
  journal_.append(attempt.index, {reply.error.has_value(), attempt.pictures, finished.to_json()});
  return !reply.error;
}

Summary Evaluation::conclude() {
  Summary summary({task_, session_.options().model, origin_, dataset_.size() - std::ssize(pending_)},
                  dataset_, journal_);
  lease_.confirm();
  write_results(folder_, summary, dataset_, journal_);
  return summary;
}

}  // namespace shoal::eval
