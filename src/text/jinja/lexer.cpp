#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace shoal::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_character(char c) {
  return c == '_' || is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

class Lexer {
 public:
  Lexer(std::string_view source, bool trims_blocks, int& line)
      : source_(source), rest_(source), trims_blocks_(trims_blocks), line_(line) {}

  std::vector<Token> run() {
    for (read_text(); !rest_.empty(); read_text()) {
      const std::string_view opening = take(2);
      if (rest_.starts_with('-') || rest_.starts_with('+')) take(1);
      if (opening == "{#") {
        skip_comment();
      } else {
        emit(Token::Kind::symbol, opening);
        read_tag(opening == "{{" ? "}}" : "%}");
      }
    }
    emit(Token::Kind::end, "");
    return std::move(tokens_);
  }

 private:
  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // A NUL past the end.
  char at(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }
  void skip_space() { take(rest_.size() - strip(rest_, Side::left).size()); }
  void emit(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  // Reads up to the next tag, less the white space that the tag strips.
  void read_text() {
    size_t tag = rest_.find('{');
    while (tag != std::string_view::npos && at(tag + 1) != '{' && at(tag + 1) != '%' && at(tag + 1) != '#') {
      tag = rest_.find('{', tag + 1);
    }
    const size_t start = source_.size() - rest_.size();
    std::string_view text = take(tag);
    if (at(2) == '-') {
      text = strip(text, Side::right);
    } else if (trims_blocks_ && !rest_.empty() && at(1) != '{' && at(2) != '+') {
      const size_t last_line = text.rfind('\n') + 1;  // 0 if there is only one
      const bool starts_line = last_line > 0 || start == 0 || source_[start - 1] == '\n';
      if (starts_line && strip(text.substr(last_line), Side::left).empty()) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(Token::Kind::text, text);
  }

  bool accept_closing(std::string_view closing) {
    const bool is_block = closing != "}}";
    const bool has_sign = at(0) == '-' || (at(0) == '+' && is_block);
    if (!rest_.substr(has_sign ? 1 : 0).starts_with(closing)) return false;
    if (closing != "#}") emit(Token::Kind::symbol, closing);
    if (take(has_sign ? 3 : 2).starts_with('-')) skip_space();
    if (trims_blocks_ && is_block && !has_sign && at(0) == '\n') take(1);
    return true;
  }

  void skip_comment() {
    if (rest_.find("#}") == std::string_view::npos) fail("the comment is not closed");
    while (!accept_closing("#}")) take(1);
  }

  void read_tag(std::string_view closing) {
    const int opening_line = line_;
    int open_braces = 0;  // inside a mapping, }} does not end the tag
    for (skip_space(); open_braces > 0 || !accept_closing(closing); skip_space()) {
      if (rest_.empty()) {
        line_ = opening_line;
        fail("the tag is not closed with {}", closing);
      }
      open_braces += at(0) == '{' ? 1 : at(0) == '}' ? -1 : 0;
      read_token();
    }
  }

  void read_token() {
    if (at(0) == '"' || at(0) == '\'') {
      read_string();
    } else if (is_digit(at(0))) {
      read_number();
    } else if (is_name_character(at(0))) {
      emit(Token::Kind::name, take(std::ranges::find_if_not(rest_, is_name_character) - rest_.begin()));
    } else {
      const auto pairs = {"==", "!=", "<=", ">=", "//", "**"};
      const bool is_pair =
          std::ranges::any_of(pairs, [&](const char* pair) { return rest_.starts_with(pair); });
      emit(Token::Kind::symbol, take(is_pair ? 2 : first_character(rest_).length));
    }
  }

  void read_number() {
    const auto digits_end = [&](size_t end) {
      while (is_digit(at(end)) || (at(end) == '_' && is_digit(at(end + 1)))) ++end;
      return end;
    };
    const size_t whole_end = digits_end(0);
    size_t end = whole_end;
    // In `rows.0.1` the numbers are indices.
    const bool is_index = tokens_.back().kind == Token::Kind::symbol && tokens_.back().text == ".";
    if (!is_index && at(end) == '.' && is_digit(at(end + 1))) end = digits_end(end + 1);
    const size_t exponent = end + (at(end + 1) == '+' || at(end + 1) == '-' ? 2 : 1);
    if ((at(end) == 'e' || at(end) == 'E') && is_digit(at(exponent))) end = digits_end(exponent);
    emit(end == whole_end ? Token::Kind::integer : Token::Kind::real, take(end));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    const int opening_line = line_;
    const char quote = take(1).front();
    std::string text;
    while (at(0) != quote) {
      if (rest_.size() < 2) {
        line_ = opening_line;
        fail("the string is not closed");
      }
      text += at(0) == '\\' ? read_escape() : std::string(take(1));
    }
    take(1);
    emit(Token::Kind::string, text);
  }

  // Python's escapes. One that it does not know keeps its backslash.
  std::string read_escape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    take(1);
    if (at(0) >= '0' && at(0) <= '7') {
      return read_code_point(std::min<size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3), 8);
    }
    const char letter = take(1).front();
    if (const size_t index = kLetters.find(letter); index != std::string_view::npos) {
      return {kMeanings[index]};
    }
    if (letter == 'x' || letter == 'u' || letter == 'U') {
      return read_code_point(letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16);
    }
    if (letter == 'N') fail("the escape \\N is not supported");
    return letter == '\n' ? std::string() : std::string{'\\', letter};
  }

  std::string read_code_point(size_t length, int base) {
    const std::string_view digits = take(length);
    uint32_t value = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), value, base).ptr;
    if (std::cmp_not_equal(end - digits.data(), length) || value > 0x10FFFF ||
        (value >= 0xD800 && value <= 0xDFFF)) {
      fail("an escape in the string is not a Unicode character");
    }
    return to_utf8(std::u32string(1, value));
  }

  std::string_view source_;
  std::string_view rest_;
  bool trims_blocks_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, Dialect dialect, int& line) {
  // Jinja reads every kind of line end as \n.
  std::string plain = replace(replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  if (dialect == Dialect::chat && plain.ends_with('\n')) plain.pop_back();
  return Lexer(plain, dialect == Dialect::chat, line).run();
}

TokenStream::TokenStream(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {}

const Token& TokenStream::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& TokenStream::take() {
  const Token& token = peek();
  line_ = token.line;
  ++position_;
  return token;
}

bool TokenStream::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::symbol || token.kind == Token::Kind::name) && token.text == word;
}

bool TokenStream::accept(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void TokenStream::require(std::string_view word) {
  if (!accept(word)) reject(fmt::format("'{}'", word));
}

const std::string& TokenStream::take_name() {
  if (peek().kind != Token::Kind::name) reject("a name");
  return take().text;
}

void TokenStream::reject(std::string_view what) {
  const Token& token = take();
  if (token.kind == Token::Kind::end) fail("expected {}, found the end of the template", what);
  fail("expected {}, found {}", what,
       token.kind == Token::Kind::string ? "a string" : fmt::format("'{}'", token.text));
}

}  // namespace shoal::jinja
