#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

// For reading text that arrives in pieces.
namespace shoal {

// What has arrived and is not yet read. Until the last piece, an end that could begin a mark is held back.
class UnreadText {
 public:
  struct Span {
    std::string text;
    std::string_view mark;  // that followed it, and has been taken too; empty if none has come yet
  };

  void append(std::string_view piece, bool is_last);
  void put_back(std::string_view text) { text_.insert(0, text); }
  const std::string& text() const { return text_; }

  Span take_until(std::span<const std::string_view> marks);
  // Takes `prefix` if the text starts with it. Absent while that is undecided.
  std::optional<bool> take_prefix(std::string_view prefix);
  // The same for a prefix that may follow white space.
  std::optional<bool> take_after_spaces(std::string_view prefix);
  void drop(size_t bytes) { text_.erase(0, bytes); }

 private:
  std::optional<bool> take_at(size_t start, std::string_view prefix);

  std::string text_;
  bool is_complete_ = false;
};

// Passes a text on without the white space at its ends.
class Trimmer {
 public:
  std::string pass(std::string_view piece);

 private:
  bool has_begun_ = false;
  std::string spaces_;
};

// Follows the nesting of JSON text, without checking it.
class JsonNesting {
 public:
  // Returns whether the character lies outside of strings and their quotes.
  bool add(char c);
  int depth() const { return depth_; }

 private:
  int depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

inline constexpr std::string_view kSpaces = " \t\r\n";
constexpr bool is_space(char c) { return kSpaces.find(c) != std::string_view::npos; }

}  // namespace shoal
