#include "apps/eval/scoring/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "text/regex.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

// Adding 0 turns -0 into 0.
std::string spelling_of(double number) { return fmt::to_string(number + 0.0); }

std::optional<std::string> respelled_number(std::string text) {
  std::erase_if(text, [](char c) { return c == ',' || c == '$'; });
  const size_t slash = text.find('/');
  const std::optional<double> above = parse_number(text.substr(0, slash));
  const std::optional<double> below = slash == std::string::npos ? 1.0 : parse_number(text.substr(slash + 1));
  if (!above || !below || !std::isfinite(*above / *below)) return std::nullopt;
  // A double cannot tell longer whole numbers apart.
  const bool is_long = std::abs(*above) >= 0x1p53 && text.find_first_of("./eE") == std::string::npos;
  return is_long ? text : spelling_of(*above / *below);
}

// Without LaTeX's fractions, escapes and protected commas, and with ASCII's minus.
std::string plain_arithmetic(std::string_view text) {
  static const Regex fraction(R"(\\[dt]?frac\{(-?[0-9]+)\}\{([0-9]+)\})");
  static const Regex protection(R"(\{(,)\}|\\(?=\$)|\\!)");
  static const Regex minus("\u2212");
  return protection.substitute(fraction.substitute(minus.substitute(text, "-"), R"(\1/\2)"), R"(\1)");
}

}  // namespace

std::vector<std::string> numbers_in(std::string_view text) {
  static const Regex number(R"((?x)
      (?: (?<![\w)\]]) - )? \$?  # in 5-3, the dash is no sign
      (?: (?: [0-9]{1,3} (?: ,[0-9]{3} )+ (?![0-9]) | [0-9]+ ) (?: \.[0-9]+ )? | (?<![\w.]) \.[0-9]+ )
      (?: [eE] [-+]? [0-9]+ | / [0-9]+ )?)");
  const std::string plain = plain_arithmetic(text);
  std::vector<std::string> numbers;
  for (const std::string_view found : number.captures(plain)) {
    if (std::optional<std::string> spelling = respelled_number(std::string(found))) {
      numbers.push_back(*std::move(spelling));
    }
  }
  return numbers;
}

std::optional<std::string> final_number(std::string_view text) {
  // A heading of Markdown also starts with ####.
  static const Regex cue(R"(\\boxed|####(?=\s*[-$]*[0-9][0-9,.]*\s*(?:\n|$)))");
  if (const std::vector<Match> cues = cue.find_all(text); !cues.empty()) {
    if (const auto stated = numbers_in(text.substr(cues.back().end)); !stated.empty()) return stated.front();
  }
  const std::vector<std::string> numbers = numbers_in(text);
  return numbers.empty() ? std::nullopt : std::optional(numbers.back());
}

// By way of text, which rounds the exact binary value, as Python does.
std::string rounded(double number, int64_t decimals) {
  return spelling_of(parse_number(fmt::format("{:.{}f}", number, decimals)).value_or(number));
}

}  // namespace shoal::eval
