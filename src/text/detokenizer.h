#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "text/tokenizer.h"

namespace shoal {

// Turns one sequence of ids into text as they arrive. The tokenizer must outlive it.
class Detokenizer {
 public:
  // Some tokenizers drop the space that a text opens with, but not if it `continues` another.
  explicit Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens = true, bool continues = false);
  Detokenizer(Detokenizer&& other) noexcept;
  Detokenizer& operator=(Detokenizer&& other) noexcept;
  ~Detokenizer();

  // These are not skipped, though they are special. They must outlive it.
  void keep(std::span<const int32_t> ids);
  // Returns the text that `id` completes, always valid UTF-8. An id unknown to the tokenizer has no text.
  std::string push(int32_t id);
  // Returns what was held back: U+FFFD for a character that was cut short.
  std::string finish();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace shoal
