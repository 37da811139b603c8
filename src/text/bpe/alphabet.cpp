#include "text/bpe/alphabet.h"

#include <array>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace shoal::bpe {
namespace {

// Printable Latin-1 bytes stand for themselves. The other 68 take the code points from 256 up, in order.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 256;
  for (char32_t byte = 0; byte < characters.size(); ++byte) {
    const bool is_printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = is_printable ? byte : spare++;
  }
  return characters;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

Metaspace::Prepend prepend_scheme(const JsonObject& step) {
  // Older files have only this switch.
  if (!step.get("add_prefix_space", true)) return Metaspace::Prepend::never;
  const auto scheme = step.get<std::string>("prepend_scheme", "always");
  if (scheme == "always") return Metaspace::Prepend::always;
  if (scheme == "first") return Metaspace::Prepend::first;
  if (scheme == "never") return Metaspace::Prepend::never;
  step.reject("prepend_scheme", fmt::format("must be always, first or never, not \"{}\"", scheme));
}

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string piece;
  for (const uint8_t byte : bytes) append_utf8(piece, kCharacterOfByte[byte]);
  return piece;
}

std::optional<std::string> from_byte_alphabet(std::string_view piece) {
  std::string bytes;
  while (!piece.empty()) {
    const auto [status, code_point, length] = first_character(piece);
    if (code_point >= kByteOfCharacter.size() || kByteOfCharacter[code_point] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCharacter[code_point]);
    piece.remove_prefix(length);
  }
  return bytes;
}

Metaspace Metaspace::of_step(const JsonObject& step) {
  auto marker = step.required<std::string>("replacement");
  if (!is_one_character(marker)) step.reject("replacement", "must be one character");
  return {std::move(marker), prepend_scheme(step)};
}

}  // namespace shoal::bpe
