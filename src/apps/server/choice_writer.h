#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apps/server/openai_request.h"
#include "base/json.h"
#include "text/detokenizer.h"

namespace shoal::server {

// Writes one of a response's `choices`, whole or a chunk at a time. The request and the tokenizer must
// outlive it.
class ChoiceWriter {
 public:
  // Without a tokenizer, tokens are named by their ids.
  ChoiceWriter(const OpenAiRequest& request, int64_t index, const Tokenizer* tokenizer);

  // Each returns JSON text. `text` and the result's tokens are what no earlier chunk has had.
  std::string whole(const Result& result);
  std::string opening_chunk() const;  // of a chat
  std::string chunk(std::string_view text, const Result& so_far, bool is_last);

  // Whether a chunk without any text would say something.
  bool has_more_than_text(const Result& so_far) const;

 private:
  OrderedJson write(std::string_view text, const Result& result, bool is_last);
  OrderedJson write_message(std::string_view text, const Result& result);
  std::string echo_prompt(const Result& result, OrderedJson& logprobs);
  void add_to_chat(TokenLogprob token, std::span<const TokenLogprob> best, OrderedJson& logprobs) const;
  // An absent `logprob` is the first token's, which has none.
  void add_to_completion(int32_t id, std::optional<float> logprob, std::span<const TokenLogprob> best,
                         OrderedJson& logprobs);
  void restart_offsets(int64_t offset, bool skip_special_tokens, bool continues);
  std::string name_of_token(int32_t id) const;

  Endpoint endpoint_;
  const OpenAiRequest& request_;
  int64_t index_;
  const Tokenizer* tokenizer_;
  bool has_begun_ = false;
  size_t tokens_written_ = 0;
  size_t reasoning_written_ = 0;           // in bytes
  std::vector<size_t> arguments_written_;  // likewise, of each tool call
  int64_t offset_ = 0;                     // in characters of the text
  std::optional<Detokenizer> measurer_;    // tells how far each token moves that
};

}  // namespace shoal::server
