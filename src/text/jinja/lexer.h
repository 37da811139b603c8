#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/dialect.h"

namespace shoal::jinja {

struct Token {
  // The tags' brackets, {{ }} {% and %}, are symbols. `text` is what lies outside them.
  enum class Kind { text, symbol, name, string, integer, real, end };

  Kind kind;
  std::string text;  // a string's is without quotes and escapes
  int line;
};

// Strips white space as the dialect does, and drops comments. The last token is `end`.
// Keeps `line` up to date, for the caller to report if the source is rejected.
std::vector<Token> tokenize(std::string_view source, Dialect dialect, int& line);

// The parser's place in the tokens. Keeps `line` up to date likewise.
class TokenStream {
 public:
  TokenStream(std::vector<Token> tokens, int& line);

  int line() const { return line_; }
  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  // These three match a symbol or a name.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void require(std::string_view word);
  const std::string& take_name();
  // Throws "expected <what>, found <the next token>".
  [[noreturn]] void reject(std::string_view what);

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
  int& line_;
};

}  // namespace shoal::jinja
