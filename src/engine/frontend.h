#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/completion.h"
#include "engine/decoding.h"
#include "engine/reply_planner.h"
#include "engine/validation.h"
#include "models/interface/sequence.h"
#include "models/registry.h"
#include "shoal/request.h"
#include "text/tokenizer.h"
#include "weights/checkpoint.h"

namespace shoal {

// Turns requests into tokens, images and settings, on any thread. It lives on rank 0, and must outlive what
// it prepares.
class Frontend {
 public:
  // What a completion is for.
  struct Use {
    int64_t sample = 0;      // its number among those to one prompt, which is added to the seed
    bool continues = false;  // it continues the prompt's text, so it keeps its first space
    bool is_kept = false;    // as a finished result, so it fails if a shrunken context cuts it
    ReplyForm form;
  };

  // A context `is_context_shrunk` if memory made it shorter than the model and the flags allow.
  Frontend(const DescribedModel& described, int64_t max_model_len, bool is_context_shrunk = false);
  Frontend(const Frontend&) = delete;
  Frontend& operator=(const Frontend&) = delete;

  const DescribedModel& described() const { return described_; }
  // Without one, every prompt is raw.
  bool has_chat_format() const { return format_->has_chat_format(); }
  const TextFiles& text() const { return text_; }
  // Null for a model that gives text. `prepare` and `prepare_samples` hand their requests to it.
  const Policy* policy() const { return policy_.get(); }

  // These throw an InputError for a request that cannot run.
  PreparedRequest prepare(const Request& request) const;
  std::vector<PreparedRequest> prepare_samples(const Request& request, int64_t count) const;
  // The same in three steps, of which the last is quick. Here max_tokens may be 0.
  Prompt make_prompt(const Request& request) const;
  ReplyForm plan_reply(const Request& request, const Prompt& prompt, const GenerationOptions& options) const;
  PreparedRequest prepare_completion(Prompt prompt, GenerationOptions options, const Use& use) const;

  // The prompt's ids, however many or few.
  std::vector<int32_t> tokenize(const Request& request) const { return format_prompt(request).token_ids; }
  // These two sample nothing, and give `prompt_logprobs`. The first scores `completion` as the request's
  // answer. It follows a raw prompt after the `delimiter`, or else after a space if it needs one.
  PreparedRequest prepare_scoring(const Request& request, const std::string& completion,
                                  const std::optional<std::string>& delimiter = std::nullopt) const;
  // This one scores all of the prompt but its first token. Beyond `window` tokens it takes several requests,
  // each of which starts with the last token of the one before.
  std::vector<PreparedRequest> prepare_windows(const Request& request, int64_t window) const;

 private:
  void require_room_for_text(const Request& request) const;
  void require_template_if_addressed(const Request& request) const;
  Completion::Reading reading_for(const Prompt& prompt, const GenerationOptions& options,
                                  const Decoding& decoding, const Use& use) const;
  Prompt format_prompt(const Request& request) const;
  PreparedRequest prepare_scores(Prompt prompt, GenerationOptions options, int64_t scored_tokens) const;
  PreparedRequest finish(Prompt prompt, const GenerationOptions& options, int64_t scored_tokens,
                         const Use& use) const;
  void check_prompt(const Prompt& prompt, int64_t scored_tokens, bool samples_tokens) const;

  const DescribedModel& described_;
  const ModelDescription& model_;
  const AdapterSet& adapters_;
  int64_t max_model_len_;
  bool is_context_shrunk_;
  uint64_t image_variant_;  // keeps the caches from mixing up images that another frontend cut otherwise
  std::optional<Tokenizer> tokenizer_;
  TextFiles text_;
  std::unique_ptr<const PromptFormat> format_;
  std::unique_ptr<const Policy> policy_;
  GenerationConfig generation_;
  ReplyPlanner replies_;
};

}  // namespace shoal
