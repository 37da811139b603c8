#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

// The two ways in which pieces spell what is not printable. Pre-tokenizers write them and decoders read them.
namespace shoal::bpe {

// GPT-2's alphabet: one printable character for each byte.
std::string to_byte_alphabet(std::string_view bytes);
// Empty if the piece has a character from outside that alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view piece);

// SentencePiece's: a marker, usually U+2581, for each space, and perhaps one more in front.
struct Metaspace {
  enum class Prepend { never, first, always };

  static Metaspace of_step(const JsonObject& step);

  std::string marker;
  Prepend prepend;
};

}  // namespace shoal::bpe
