#include "text/bpe/decoder.h"

#include <charconv>
#include <optional>
#include <utility>

#include "base/error.h"
#include "text/bpe/alphabet.h"
#include "text/bpe/pattern.h"
#include "text/bpe/tokenizer_file.h"
#include "text/utf8.h"

namespace shoal::bpe {
namespace {

using Status = Utf8Character::Status;

// Each invalid sequence of bytes becomes one U+FFFD.
class ByteLevel {
 public:
  std::string operator()(const std::string& piece, bool is_last) {
    // Added tokens are often written plainly, and not in the byte alphabet.
    held_ += from_byte_alphabet(piece).value_or(piece);
    std::string text;
    std::string_view rest = held_;
    while (!rest.empty()) {
      const auto [status, code_point, length] = first_character(rest);
      if (status == Status::cut_short && !is_last) break;
      append_utf8(text, code_point);
      rest.remove_prefix(length);
    }
    held_.erase(0, held_.size() - rest.size());
    return text;
  }

 private:
  std::string held_;
};

std::optional<char> byte_of(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return static_cast<char>(byte);
}

// Reads pieces such as <0xE2>. The original gives U+FFFD for every byte of a run that is not valid as a
// whole; we can do so only from the first bad character on, having let the earlier ones go.
class ByteFallback {
 public:
  std::string operator()(const std::string& piece, bool /*is_last*/) {
    const std::optional<char> byte = byte_of(piece);
    if (!byte) {
      run_is_spoiled_ = false;
      return give_up_held_bytes() + piece;
    }
    held_ += *byte;
    const Status status = first_character(held_).status;
    if (status == Status::invalid) run_is_spoiled_ = true;
    if (run_is_spoiled_) return give_up_held_bytes();
    return status == Status::valid ? std::exchange(held_, {}) : std::string();
  }

 private:
  std::string give_up_held_bytes() {
    std::string text;
    for (; !held_.empty(); held_.pop_back()) text += kReplacementCharacter;
    return text;
  }

  std::string held_;
  bool run_is_spoiled_ = false;
};

// What a file without a decoder gets.
Decoder::Step spaces_between_pieces() {
  return [is_first = true](const std::string& piece, bool is_last) mutable {
    return std::exchange(is_first, false) || is_last ? piece : ' ' + piece;
  };
}

Decoder::Step replace(const JsonObject& step) {
  return [pattern = Pattern::of_step(step), content = step.required<std::string>("content")](
             const std::string& text, bool /*is_last*/) { return pattern.replace_all(text, content); };
}

// The first piece loses all its markers, not only a leading one, as in the original.
Decoder::Step metaspace(const JsonObject& step) {
  const Metaspace settings = Metaspace::of_step(step);
  return [marker = Pattern::literal(settings.marker),
          drops_markers = settings.prepend != Metaspace::Prepend::never](const std::string& piece,
                                                                         bool /*is_last*/) mutable {
    if (piece.empty()) return piece;
    return marker.replace_all(piece, std::exchange(drops_markers, false) ? "" : " ");
  };
}

Decoder::Step strip_start(const JsonObject& step) {
  auto content = step.required<std::string>("content");
  if (!is_one_character(content)) step.reject("content", "must be one character");
  if (step.get<int64_t>("stop", 0) != 0) step.reject("stop", "is not supported unless it is 0");
  return [content = std::move(content), remaining = step.get<int64_t>("start", 0)](std::string text,
                                                                                   bool /*is_last*/) mutable {
    for (; remaining > 0 && text.starts_with(content); --remaining) text.erase(0, content.size());
    if (!text.empty()) remaining = 0;
    return text;
  };
}

// Once pieces are joined, only a pattern of one character is sure not to span two pushes.
bool replaces_one_character(const JsonObject& step) {
  return is_one_character(step.object("pattern").get<std::string>("String", ""));
}

}  // namespace

Decoder::Decoder(const JsonObject& tokenizer) {
  if (!tokenizer.has("decoder")) steps_.push_back(spaces_between_pieces());
  bool fused = false;  // the original's later steps would see the whole text as one piece
  for (const JsonObject& step : steps_of(tokenizer, "decoder", "decoders")) {
    const auto type = step.required<std::string>("type");
    const auto add_if = [&](bool can_stream, Step action) {
      if (!can_stream) {
        step.reject("type", fmt::format("\"{}\" is not supported at this place in the decoder", type));
      }
      steps_.push_back(std::move(action));
    };
    const bool sees_pieces = !reads_byte_pieces_ && !fused;
    if (type == "ByteLevel") {
      add_if(sees_pieces, ByteLevel());
      reads_byte_alphabet_ = true;
      fused = true;
    } else if (type == "ByteFallback") {
      add_if(sees_pieces, ByteFallback());
      reads_byte_pieces_ = true;
    } else if (type == "Replace") {
      add_if(sees_pieces || replaces_one_character(step), replace(step));
    } else if (type == "Metaspace") {
      add_if(!fused, metaspace(step));
    } else if (type == "Strip") {
      add_if(fused, strip_start(step));
    } else if (type == "Fuse") {
      fused = true;
    } else {
      refuse_type(step, "ByteLevel, ByteFallback, Replace, Metaspace, Strip, Fuse and Sequence");
    }
  }
}

std::string Decoder::bytes_of(std::string_view piece) const {
  if (reads_byte_alphabet_) return from_byte_alphabet(piece).value_or(std::string(piece));
  const std::optional<char> byte = reads_byte_pieces_ ? byte_of(piece) : std::nullopt;
  return byte ? std::string(1, *byte) : Decoder(*this).push(piece);
}

std::string Decoder::run(std::string text, bool is_last) {
  for (Step& step : steps_) text = step(std::move(text), is_last);
  return text;
}

}  // namespace shoal::bpe
