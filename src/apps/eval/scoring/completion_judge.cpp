#include "apps/eval/scoring/completion_judge.h"

#include <algorithm>
#include <map>

#include "apps/eval/scoring/deitke_scoring.h"
#include "apps/eval/scoring/thinking.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

// Without an answer to score by, a letter or a number is still found, for the submission.
Metric metric_for(const Item& item) {
  const bool finds_prediction =
      takes_choices(item.metric) || item.metric == Metric::count || item.metric == Metric::numeric;
  return item.has_answer() || finds_prediction ? item.metric : Metric::none;
}

// Of equally frequent answers, the earliest. Samples without an answer have no vote.
Judgement majority_of(std::span<const Judgement> judgements, std::span<const Result> samples) {
  std::vector<Judgement> voters;
  std::map<std::optional<std::string>, int> votes;
  for (size_t i = 0; i < samples.size(); ++i) {
    const std::string answer = judgements[i].prediction.value_or(std::string(trimmed(samples[i].text)));
    if (judgements[i].is_unreadable || answer.empty()) continue;
    voters.push_back({judgements[i].score, answer});
    ++votes[answer];
  }
  if (voters.empty()) return {};
  return std::ranges::max(voters, {}, [&](const Judgement& it) { return votes.at(it.prediction); });
}

}  // namespace

CompletionJudge::CompletionJudge(const Task& task, const Tokenizer* tokenizer)
    : extract_(task.answer_pattern, "--answer-pattern"),
      extract_flexibly_(task.flexible_pattern, "--flexible-pattern"),
      normalize_(task),
      scoring_(task.scoring),
      tokenizer_(tokenizer) {}

PromptFacts CompletionJudge::facts_of(const Prompt& prompt) const {
  PromptFacts facts = {.opens_thinking = opens_thinking(prompt.token_ids, tokenizer_)};
  if (!prompt.images.empty()) {
    facts.width = prompt.images.front().width;
    facts.height = prompt.images.front().height;
  }
  return facts;
}

Judgement CompletionJudge::judge_answer(const Item& item, const PromptFacts& prompt, const Result& completion,
                                        const std::optional<std::string>& answer) const {
  const Metric metric = metric_for(item);
  if (!answer) return {.score = score_of_failure(metric, item), .is_unreadable = true};
  const Result judged = {
      .text = normalize_(*answer, item), .points = completion.points, .action = completion.action};
  const std::optional<Judgement> as_deitke =
      scoring_ == Scoring::deitke ? judge_as_deitke(metric, item, judged.text) : std::nullopt;
  Judgement judgement = as_deitke ? *as_deitke : judge(metric, item, judged, prompt.width, prompt.height);
  const bool was_cut_down = extract_.has_pattern() || judged.text != trimmed(completion.text);
  if (was_cut_down && !judgement.is_unreadable && !judgement.prediction) judgement.prediction = judged.text;
  return judgement;
}

Judgement CompletionJudge::judge_completion(const Item& item, const PromptFacts& prompt,
                                            const Result& completion) const {
  const std::string text =
      answer_after_thinking(completion, prompt.opens_thinking, tokenizer_).value_or(completion.text);
  Judgement judgement = judge_answer(item, prompt, completion, extract_(text));
  if (extract_flexibly_.has_pattern()) {
    judgement.score.values[1] =
        judge_answer(item, prompt, completion, extract_flexibly_(text)).score.values[0];
  }
  // An empty output is counted apart, and thinking that never ends has no answer.
  const bool is_empty = trimmed(completion.text).empty() && completion.reasoning.value_or("").empty();
  judgement.is_unreadable = !is_empty && (judgement.is_unreadable || trimmed(text).empty());
  return judgement;
}

Verdict CompletionJudge::judge_samples(const Item& item, const PromptFacts& prompt,
                                       std::span<const Result> samples) const {
  Verdict verdict = {judge_completion(item, prompt, samples.front())};
  if (samples.size() == 1) return verdict;
  Score& mean = verdict.whole.score;
  verdict.samples = {verdict.whole};
  for (const Result& sample : samples.subspan(1)) {
    mean += verdict.samples.emplace_back(judge_completion(item, prompt, sample)).score;
  }
  for (double& value : mean.values) value /= static_cast<double>(samples.size());
  mean.weight /= static_cast<double>(samples.size());
  if (grades_text(item.metric)) verdict.majority = majority_of(verdict.samples, samples);
  return verdict;
}

}  // namespace shoal::eval
