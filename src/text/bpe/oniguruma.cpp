#include "text/bpe/oniguruma.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"

namespace shoal::bpe {
namespace {

constexpr std::string_view kWordClass = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Oniguruma counts these Latin-1 numbers as word characters too, but only outside brackets.
constexpr std::string_view kLatin1Numbers = R"(\xB2\xB3\xB9\xBC-\xBE)";

[[noreturn]] void refuse(std::string_view construct) { fail("{} is not supported", construct); }

class Translator {
 public:
  explicit Translator(std::string_view regex) : rest_(regex) {}

  std::string run() {
    while (!rest_.empty()) {
      if (rest_.size() > 1 && rest_.front() == '\\') {
        translate_escape();
      } else if (in_class_) {
        copy_inside_class();
      } else {
        copy_outside_class();
      }
    }
    return output_;
  }

 private:
  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void translate_escape() {
    constexpr std::string_view kAlike = "AzZdDfnrtx";
    const std::string_view escape = take(2);
    const char letter = escape[1];
    if (letter == 's' || letter == 'S') {
      // PCRE2's own \s also matches U+180E.
      output_ += letter == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
    } else if (letter == 'w' && in_class_) {
      output_ += kWordClass;
    } else if ((letter == 'w' || letter == 'W') && !in_class_) {
      output_ += fmt::format("[{}{}{}]", letter == 'W' ? "^" : "", kWordClass, kLatin1Numbers);
    } else if (letter == 'u') {
      output_ += fmt::format("\\x{{{}}}", take(4));
    } else if ((letter == 'p' || letter == 'P') && rest_.starts_with('{')) {
      // Longer names are taken as scripts. Unprefixed, PCRE2 would match their extensions too.
      const std::string_view name = take(rest_.find('}')).substr(1);
      output_ += fmt::format("{}{{{}{}{}", escape, name.size() > 2 ? "sc:" : "", name, take(1));
    } else if (std::isalnum(static_cast<unsigned char>(letter)) == 0 ||
               kAlike.find(letter) != std::string_view::npos) {
      output_ += escape;
      if (letter == 'x' && rest_.starts_with('{')) output_ += take(rest_.find('}'));
    } else {
      refuse(escape);
    }
  }

  void copy_inside_class() {
    if (rest_.starts_with('[')) refuse("a class inside a class");
    if (rest_.starts_with("&&")) refuse("&& in a class");
    in_class_ = !rest_.starts_with(']');
    output_ += take(1);
  }

  void copy_outside_class() {
    if (rest_.starts_with('[')) {
      in_class_ = true;
      output_ += take(rest_.starts_with("[^") ? 2 : 1);
      if (rest_.starts_with(']')) output_ += take(1);
      return;
    }
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) check_group();
    if (rest_.starts_with('{')) check_interval();
    output_ += take(1);
  }

  void check_group() const {
    const auto opens = [&](std::string_view opening) { return rest_.starts_with(opening); };
    const auto alike = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    if (std::ranges::none_of(alike, opens)) refuse(fmt::format("the group {}", rest_.substr(0, 3)));
  }

  // To Oniguruma, {,n} is an interval, and {n,m}+ and {n}? are repeated ones.
  void check_interval() const {
    const size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (close == std::string_view::npos || rest_[close] != '}') return;
    const std::string_view interval = rest_.substr(0, close + 1);
    const bool is_exact = interval.find(',') == std::string_view::npos;
    const std::string_view suffix = rest_.substr(close + 1, 1);
    if (interval.starts_with("{,")) refuse(interval);
    if (suffix == "+" || (suffix == "?" && is_exact)) refuse(rest_.substr(0, close + 2));
  }

  std::string_view rest_;
  std::string output_;
  bool in_class_ = false;
};

}  // namespace

std::string translate_to_pcre2(std::string_view regex) { return Translator(regex).run(); }

}  // namespace shoal::bpe
