// The input is a tokenizer.json, a zero byte, and a text.

#include "text/tokenizer.h"

#include "fuzz/target.h"
#include "text/utf8.h"

namespace shoal::fuzzing {

void try_input(std::string_view input) {
  const size_t seam = std::min(input.find('\0'), input.size());
  const Tokenizer tokenizer = Tokenizer::load(scratch_file("tokenizer.json", input.substr(0, seam)));
  const std::string_view text = input.substr(std::min(seam + 1, input.size()));
  std::vector<int32_t> ids = tokenizer.encode_with_special_tokens(as_valid_utf8(text));
  // A model may also write ids that no text gives.
  for (const char byte : text) ids.push_back(static_cast<uint8_t>(byte) % 32);
  for (const bool skips_special_tokens : {false, true}) {
    const std::string decoded = tokenizer.decode(ids, skips_special_tokens);
    expect(valid_utf8_length(decoded) == decoded.size(), "valid UTF-8");
  }
  for (const int32_t id : ids) tokenizer.bytes_of(id);
}

}  // namespace shoal::fuzzing
