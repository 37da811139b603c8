#include "apps/records/python_literal.h"

#include <nlohmann/json.hpp>

#include <charconv>

#include "text/strings.h"
#include "text/utf8.h"

namespace shoal {
namespace {

class LiteralReader {
 public:
  struct NoLiteral : std::exception {};

  explicit LiteralReader(std::string_view text) : rest_(text) {}

  Json read_all() {
    Json value = read_value(0);
    require(trimmed(rest_).empty());
    return value;
  }

 private:
  static void require(bool holds) {
    if (!holds) throw NoLiteral();
  }

  bool take(char expected) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  char take_any() {
    require(!rest_.empty());
    const char next = rest_.front();
    rest_.remove_prefix(1);
    return next;
  }

  Json read_value(int depth) {
    constexpr int kMaxDepth = 16;
    require(depth < kMaxDepth && ++values_ <= kMaxJsonValues);
    if (take('[')) return read_list(']', depth);
    if (take('(')) return read_list(')', depth);
    if (take('\'')) return read_string('\'');
    if (take('"')) return read_string('"');
    if (rest_.starts_with("array(")) return read_array(depth);
    if (!take('{')) return read_word();
    Json object = Json::object();
    for (; !take('}'); take(',')) {
      const Json key = read_value(depth + 1);
      require(key.is_string() && take(':'));
      object[key.get<std::string>()] = read_value(depth + 1);
    }
    return object;
  }

  Json read_list(char closing, int depth) {
    Json list = Json::array();
    for (; !take(closing); take(',')) list.push_back(read_value(depth + 1));
    return list;
  }

  // As NumPy prints one inside a dictionary: array(['a', 'b'], dtype=object).
  Json read_array(int depth) {
    rest_.remove_prefix(rest_.find('(') + 1);
    Json list = read_value(depth + 1);
    require(rest_.find(')') != std::string_view::npos);
    rest_.remove_prefix(rest_.find(')') + 1);
    return list;
  }

  Json read_word() {
    const std::string_view word = rest_.substr(0, rest_.find_first_of(" \t\r\n,:])}"));
    rest_.remove_prefix(word.size());
    if (word == "True" || word == "true" || word == "False" || word == "false") return word.size() == 4;
    if (word == "None" || word == "null") return nullptr;
    if (const std::optional<int64_t> whole = parse_integer(word)) return *whole;
    if (const std::optional<double> number = parse_number(word)) return *number;
    throw NoLiteral();
  }

  uint32_t read_hex(size_t count) {
    const std::string_view digits = rest_.substr(0, count);
    uint32_t value = 0;
    require(digits.size() == count &&
            std::from_chars(digits.begin(), digits.end(), value, 16).ptr == digits.end());
    rest_.remove_prefix(count);
    return value;
  }

  char32_t read_code(size_t digits) {
    const uint32_t code = read_hex(digits);
    // JSON spells a rare character as two surrogates.
    if (code >= 0xD800 && code < 0xDC00 && rest_.starts_with("\\u")) {
      rest_.remove_prefix(2);
      const uint32_t low = read_hex(4);
      require(low >= 0xDC00 && low < 0xE000);
      return 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    require(code < 0xD800 || (code >= 0xE000 && code <= 0x10FFFF));
    return code;
  }

  std::string read_string(char quote) {
    constexpr std::string_view kEscapes = R"(nrtbf\'"/)";
    constexpr std::string_view kMeanings = "\n\r\t\b\f\\'\"/";
    std::string text;
    for (char next = take_any(); next != quote; next = take_any()) {
      if (next != '\\') {
        text += next;
        continue;
      }
      const char escape = take_any();
      if (const size_t index = kEscapes.find(escape); index != std::string_view::npos) {
        text += kMeanings[index];
      } else if (const size_t width = std::string_view("xuU").find(escape); width != std::string_view::npos) {
        append_utf8(text, read_code(size_t{2} << width));
      } else {
        text += {'\\', escape};
      }
    }
    return text;
  }

  std::string_view rest_;
  int64_t values_ = 0;
};

}  // namespace

Json parse_python_list(std::string_view text) {
  if (!trimmed(text).starts_with('[')) return nullptr;
  try {
    return LiteralReader(text).read_all();
  } catch (const LiteralReader::NoLiteral&) {
    return nullptr;
  }
}

}  // namespace shoal
