#pragma once

#include <span>

#include "apps/eval/metric.h"
#include "models/interface/prompt.h"
#include "text/tokenizer.h"

namespace shoal::eval {

// What scoring a completion needs to know of its prompt.
struct PromptFacts {
  int64_t width = 0;  // of the first image, in pixels
  int64_t height = 0;
  bool opens_thinking = false;
};

// Scores generated completions by a task's rules, leaving out their thinking.
class CompletionJudge {
 public:
  // `metric` is `none` if the data has no answers. The tokenizer may be null, and must outlive this.
  CompletionJudge(const Task& task, Metric metric, const Tokenizer* tokenizer);

  PromptFacts facts_of(const Prompt& prompt) const;
  Judgement judge_completion(const Item& item, const PromptFacts& prompt, const Result& completion) const;
  // The mean score, and the first sample's prediction.
  Judgement judge_samples(const Item& item, const PromptFacts& prompt, std::span<const Result> samples) const;

 private:
  bool finds_prediction_;  // a letter or a count, even without an answer, for the submission
  Metric metric_;
  Scoring scoring_;
  const Tokenizer* tokenizer_;
};

}  // namespace shoal::eval
