#include "text/grammar/plain_regex.h"

#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal {
namespace {

constexpr char32_t kLastCodePoint = 0x10FFFF;

using CodeRanges = std::vector<std::pair<char32_t, char32_t>>;  // inclusive, in any order

// Ascending and apart.
CodeRanges complement_of(CodeRanges ranges) {
  std::ranges::sort(ranges);
  CodeRanges others;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (first > next) others.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCodePoint) others.emplace_back(next, kLastCodePoint);
  return others;
}

CodeRanges united(CodeRanges ranges, const CodeRanges& more) {
  ranges.insert(ranges.end(), more.begin(), more.end());
  return ranges;
}

CodeRanges without(const CodeRanges& ranges, const CodeRanges& removed) {
  return complement_of(united(complement_of(ranges), removed));
}

const CodeRanges& digits_of_all_scripts() {
  static const CodeRanges digits = [] {
    CodeRanges found;
    for (char32_t code = 0; code <= kLastCodePoint; ++code) {
      if (utf8proc_category(static_cast<int32_t>(code)) == UTF8PROC_CATEGORY_ND) {
        found.emplace_back(code, code);
      }
    }
    return without(found, {});
  }();
  return digits;
}

// The characters that every dialect puts in a set, and those that some dialect does.
struct CharacterSet {
  static CharacterSet of(char32_t first, char32_t last) { return {{{first, last}}, {{first, last}}}; }
  CharacterSet negated() const { return {complement_of(possible), complement_of(certain)}; }
  bool is_single() const {
    return certain == possible && certain.size() == 1 && certain[0].first == certain[0].second;
  }

  CodeRanges certain;
  CodeRanges possible;
};

// By its small letter.
CharacterSet shorthand_set(char32_t letter) {
  if (letter == 'd') return {{{'0', '9'}}, digits_of_all_scripts()};
  const CodeRanges word = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  if (letter == 'w') return {word, united(word, {{0x80, kLastCodePoint}})};
  const CodeRanges spaces = {{'\t', '\r'}, {' ', ' '}};
  return {spaces, united(spaces, {{0x1C, 0x1F},
                                  {0x85, 0x85},
                                  {0xA0, 0xA0},
                                  {0x1680, 0x1680},
                                  {0x2000, 0x200A},
                                  {0x2028, 0x2029},
                                  {0x202F, 0x202F},
                                  {0x205F, 0x205F},
                                  {0x3000, 0x3000},
                                  {0xFEFF, 0xFEFF}})};
}

class RegexRewriter {
 public:
  RegexRewriter(std::string_view pattern, RegexPlace place)
      : pattern_(pattern), source_(code_points_of(pattern)), unread_(source_), place_(place) {}

  std::string rewrite() {
    int depth = 0;
    while (!unread_.empty()) {
      const bool starts_branch = depth == 0 && (written_.empty() || written_.ends_with('|'));
      const char32_t c = take();
      const bool ends_branch = depth == 0 && (unread_.empty() || unread_.starts_with('|'));
      // All of a text has to match anyway.
      if ((c == '^' && starts_branch) || (c == '$' && ends_branch)) continue;
      if (c == '^' || c == '$') refuse("has ^ or $ in its middle, which is not supported");
      if (c == '(') skip_group_name();
      depth += (c == '(' ? 1 : 0) - (c == ')' ? 1 : 0);
      if (std::u32string_view(U"()|*+?").find(c) != std::u32string_view::npos) {
        append_utf8(written_, c);
      } else if (c != '{' || !copy_count()) {
        write(read_set(c));
      }
    }
    return written_;
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    constexpr size_t kShownBytes = 200;
    fail("the pattern {} {}", as_valid_utf8(pattern_.substr(0, kShownBytes)), problem);
  }

  char32_t take() {
    if (unread_.empty()) refuse("ends too early");
    return std::exchange(unread_, unread_.substr(1)).front();
  }

  bool take(std::u32string_view prefix) {
    if (!unread_.starts_with(prefix)) return false;
    unread_.remove_prefix(prefix.size());
    return true;
  }

  void skip_group_name() {
    if (take(U"?:") || !take(U"?")) return;
    if (!(take(U"P<") || take(U"<")) || take(U"=") || take(U"!")) {
      refuse("has a lookahead, a lookbehind or a flag, which is not supported");
    }
    while (take() != '>') {
    }
  }

  // Returns false for a brace that stands for itself.
  bool copy_count() {
    const size_t end = unread_.find_first_not_of(U"0123456789,");
    if (end == 0 || end == std::u32string_view::npos || unread_[end] != '}') return false;
    written_ += unread_.starts_with(',') ? "{0" : "{";
    for (size_t i = 0; i <= end; ++i) append_utf8(written_, take());
    return true;
  }

  CharacterSet read_set(char32_t c) {
    if (c == '.') return CharacterSet{{}, {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}}.negated();
    return c == '[' ? read_class() : read_member(c);
  }

  CharacterSet read_class() {
    const bool is_negated = take(U"^");
    CharacterSet all;
    for (char32_t c = take(); c != ']' || all.possible.empty(); c = take()) {
      CharacterSet member = read_member(c);
      if (member.is_single() && !unread_.starts_with(U"-]") && take(U"-")) {
        const CharacterSet last = read_member(take());
        if (!last.is_single() || last.certain < member.certain) refuse("has a range that is out of order");
        member = CharacterSet::of(member.certain[0].first, last.certain[0].first);
      }
      all = {united(std::move(all.certain), member.certain),
             united(std::move(all.possible), member.possible)};
    }
    return is_negated ? all.negated() : all;
  }

  CharacterSet read_member(char32_t c) {
    if (c != '\\') return CharacterSet::of(c, c);
    c = take();
    if (c == 'd' || c == 's' || c == 'w') return shorthand_set(c);
    if (c == 'D' || c == 'S' || c == 'W') return shorthand_set(c - 'A' + 'a').negated();
    if (const size_t control = std::u32string_view(U"tnvfr").find(c); control != std::u32string_view::npos) {
      c = '\t' + static_cast<char32_t>(control);
    } else if (c == 'x' || c == 'u') {
      c = read_hexadecimal(c == 'x' ? 2 : 4);
    } else if (c < 0x80 && std::isalnum(static_cast<int>(c)) != 0) {
      refuse(fmt::format("has \\{}, which is not supported", static_cast<char>(c)));
    }
    return CharacterSet::of(c, c);
  }

  char32_t read_hexadecimal(int digits) {
    char32_t code = 0;
    for (int i = 0; i < digits; ++i) {
      const size_t digit = std::u32string_view(U"0123456789abcdef0123456789ABCDEF").find(take());
      if (digit == std::u32string_view::npos) refuse("has a malformed \\x or \\u");
      code = (code * 16) + static_cast<char32_t>(digit % 16);
    }
    return code;
  }

  void write(const CharacterSet& set) {
    constexpr std::u32string_view kEscaped = U"\"\\\n\r\t";
    constexpr std::string_view kLetters = "\"\\nrt";
    CodeRanges plain = without(set.certain, {{0, 0}, {0xD800, 0xDFFF}});
    std::vector<std::string> branches;
    const auto take_out = [&](char32_t c) {
      const CodeRanges rest = without(plain, {{c, c}});
      return std::exchange(plain, rest) != rest;
    };
    // XGrammar repeats a lone class a hundred times as fast as a choice, so a wide set goes without escapes.
    constexpr size_t kMostInNarrowSet = 16;
    size_t size = 0;
    for (const auto& [first, last] : plain) size += last - first + 1;
    const bool has_escapes = place_ == RegexPlace::in_json && size <= kMostInNarrowSet;
    for (size_t i = 0; has_escapes && i < kEscaped.size(); ++i) {
      if (take_out(kEscaped[i])) branches.push_back(fmt::format(R"(\\\x{:02x})", kLetters[i]));
    }
    if (place_ != RegexPlace::bare) plain = without(plain, {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
    // XGrammar would take it for a negation, however it is escaped.
    if (!plain.empty() && plain[0].first == '^' && take_out('^')) branches.emplace_back(R"(\^)");
    std::string members;
    for (const auto& [first, last] : plain) {
      members += fmt::format(R"(\U{:08x}-\U{:08x})", uint32_t{first}, uint32_t{last});
    }
    if (!members.empty()) branches.push_back("[" + members + "]");
    if (branches.empty()) refuse("needs a character that cannot be written here");
    written_ += branches.size() == 1 && !members.empty() ? branches[0]
                                                         : fmt::format("({})", fmt::join(branches, "|"));
  }

  std::string_view pattern_;
  std::u32string source_;
  std::u32string_view unread_;
  RegexPlace place_;
  std::string written_;
};

}  // namespace

std::string plain_regex(std::string_view pattern, RegexPlace place) {
  return RegexRewriter(pattern, place).rewrite();
}

}  // namespace shoal
