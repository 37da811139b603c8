#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "apps/server/served_model.h"
#include "shoal/request.h"

namespace shoal::server {

enum class Endpoint : uint8_t { chat, completions, native };

// A body of OpenAI's API, with vLLM's additions. The native endpoint takes a line of `generate` instead.
struct OpenAiRequest {
  // Throws an InputError for one that cannot be honoured. It reads images' headers, but decodes none.
  static OpenAiRequest read(Endpoint endpoint, std::string_view text, const ServedModel& model);
  // A body from the user's own file, whose images may be paths that start from `folder`.
  static OpenAiRequest read_from_file(Endpoint endpoint, const JsonObject& body, const ServedModel& model,
                                      const Path& folder);

  Endpoint endpoint = Endpoint::chat;
  std::vector<Request> prompts;
  GenerationOptions options;
  int64_t n = 1;
  bool stream = false;
  bool include_usage = false;
  bool echo = false;
  bool logprobs = false;
  bool return_token_ids = false;
  bool return_tokens_as_token_ids = false;
  bool has_own_seed = false;
  bool is_kept = false;  // see Frontend::Use
};

// What /tokenize is to cut. Without special tokens, a text has been cut already.
Request read_text_to_tokenize(std::string_view text, const ServedModel& model);
std::vector<int32_t> read_tokens_to_join(std::string_view text, const ServedModel& model);

}  // namespace shoal::server
