#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace shoal::bpe {

// Turns pieces into text as they arrive. It holds the state of one sequence: copy an unused one for each.
class Decoder {
 public:
  // Takes a piece, or what the step before made of it, and returns valid UTF-8. `is_last` ends the sequence.
  using Step = std::function<std::string(std::string text, bool is_last)>;

  explicit Decoder(const JsonObject& tokenizer);

  std::string push(std::string_view piece) { return run(std::string(piece), false); }
  std::string finish() { return run({}, true); }
  // What a piece would add now, which may be part of a character.
  std::string bytes_of(std::string_view piece) const;

 private:
  std::string run(std::string text, bool is_last);

  std::vector<Step> steps_;
  bool reads_byte_alphabet_ = false;
  bool reads_byte_pieces_ = false;
};

}  // namespace shoal::bpe
