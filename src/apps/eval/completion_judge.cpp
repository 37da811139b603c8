#include "apps/eval/completion_judge.h"

#include "apps/eval/deitke_scoring.h"
#include "apps/eval/thinking.h"
#include "text/strings.h"

namespace shoal::eval {

CompletionJudge::CompletionJudge(const Task& task, Metric metric, const Tokenizer* tokenizer)
    : finds_prediction_(task.metric == Metric::multiple_choice || task.metric == Metric::count),
      metric_(finds_prediction_ ? task.metric.value_or(metric) : metric),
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

Judgement CompletionJudge::judge_completion(const Item& item, const PromptFacts& prompt,
                                            const Result& completion) const {
  const std::optional<std::string> answer =
      answer_after_thinking(completion, prompt.opens_thinking, tokenizer_);
  const Result judged = {.text = std::string(trimmed(answer.value_or(completion.text))),
                         .points = completion.points,
                         .action = completion.action};
  const std::optional<Judgement> as_deitke =
      scoring_ == Scoring::deitke ? judge_as_deitke(metric_, item, judged.text) : std::nullopt;
  Judgement judgement = as_deitke ? *as_deitke : judge(metric_, item, judged, prompt.width, prompt.height);
  if (answer && !finds_prediction_ && !judgement.prediction) judgement.prediction = judged.text;
  return judgement;
}

Judgement CompletionJudge::judge_samples(const Item& item, const PromptFacts& prompt,
                                         std::span<const Result> samples) const {
  Judgement mean = judge_completion(item, prompt, samples.front());
  for (const Result& sample : samples.subspan(1)) mean.score += judge_completion(item, prompt, sample).score;
  for (double& value : mean.score.values) value /= static_cast<double>(samples.size());
  mean.score.weight /= static_cast<double>(samples.size());
  return mean;
}

}  // namespace shoal::eval
