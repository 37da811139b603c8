#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "engine/responder.h"
#include "engine/scheduler.h"
#include "models/model.h"
#include "shoal/request.h"
#include "text/tokenizer.h"

namespace shoal {

struct PreparedRequest {
  SequenceRequest sequence;
  std::unique_ptr<Responder> responder;
  uint64_t context = 0;  // equal for requests that begin with the same picture or scored context; else 0
};

// These throw for what is wrong whatever the model.
void validate(const GenerationOptions& options);
void validate(const Request& request);

// Turns requests into tokens, pictures and settings, on any thread. It lives on rank 0, and must outlive what
// it prepares.
class Frontend {
 public:
  Frontend(const DescribedModel& described, int64_t max_model_len);

  const TextFiles& text() const { return text_; }
  // The given one, or else a fresh one.
  static uint64_t seed_for(const GenerationOptions& options);

  // The checkpoint's.
  const GenerationOptions& defaults() const { return defaults_; }

  // Throws an InputError for a request that cannot run.
  PreparedRequest prepare(const Request& request) const;
  // The same in two steps, for several replies to one prompt. Here max_tokens may be 0. The text of a reply
  // that `continues` its prompt keeps its first space.
  Prompt make_prompt(const Request& request) const;
  PreparedRequest prepare_reply(Prompt prompt, const GenerationOptions& options,
                                bool continues = false) const;
  // The prompt's ids, however many or few.
  std::vector<int32_t> tokenize(const Request& request) const { return format_prompt(request).token_ids; }
  // These two draw nothing, and give `prompt_logprobs`. The first scores `reply` as the request's answer.
  PreparedRequest prepare_scoring(const Request& request, const std::string& reply) const;
  // This one scores all of the prompt but its first token. Beyond `window` tokens it takes several requests,
  // each of which starts with the last token of the one before.
  std::vector<PreparedRequest> prepare_windows(const Request& request, int64_t window) const;

 private:
  void read_defaults(const Checkpoint& checkpoint);
  Sampling sampling_for(const GenerationOptions& options) const;
  Prompt format_prompt(const Request& request) const;
  PreparedRequest prepare_scores(Prompt prompt, GenerationOptions options, int64_t scored_tokens) const;
  PreparedRequest finish(Prompt prompt, const GenerationOptions& options, int64_t scored_tokens,
                         bool continues) const;
  void check_prompt(const Prompt& prompt, int64_t scored_tokens, bool draws) const;

  const ModelDescription& model_;
  int64_t max_model_len_;
  std::optional<Tokenizer> tokenizer_;
  TextFiles text_;
  std::unique_ptr<const PromptFormat> format_;
  GenerationOptions defaults_;
  bool samples_by_default_ = false;
  std::vector<int32_t> stop_ids_;
};

}  // namespace shoal
