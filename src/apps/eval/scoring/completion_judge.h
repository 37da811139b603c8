#pragma once

#include <span>

#include "apps/eval/scoring/metric.h"
#include "apps/eval/scoring/text_rules.h"
#include "models/interface/prompt.h"
#include "text/tokenizer.h"

namespace shoal::eval {

// What scoring a completion needs to know of its prompt.
struct PromptFacts {
  int64_t width = 0;  // of the first image, in pixels
  int64_t height = 0;
  bool opens_thinking = false;
};

// The judgement of an item, which may have several samples.
struct Verdict {
  Judgement whole;                 // the mean score, and the first sample's prediction
  std::vector<Judgement> samples;  // these two only if there are several
  std::optional<Judgement> majority;
};

// Scores generated completions by a task's rules, leaving out their thinking.
class CompletionJudge {
 public:
  // The tokenizer may be null, and must outlive this.
  CompletionJudge(const Task& task, const Tokenizer* tokenizer);

  PromptFacts facts_of(const Prompt& prompt) const;
  Judgement judge_completion(const Item& item, const PromptFacts& prompt, const Result& completion) const;
  Verdict judge_samples(const Item& item, const PromptFacts& prompt, std::span<const Result> samples) const;

 private:
  // `answer` is what the completion was cut down to.
  Judgement judge_answer(const Item& item, const PromptFacts& prompt, const Result& completion,
                         const std::optional<std::string>& answer) const;

  Extractor extract_;
  Extractor extract_flexibly_;
  Normalizer normalize_;
  Scoring scoring_;
  const Tokenizer* tokenizer_;
};

}  // namespace shoal::eval
