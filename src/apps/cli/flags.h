#pragma once

#include <fmt/format.h>

#include <charconv>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"

namespace shoal::cli {

// Where a command declares its flags. It spares its users CLI11's heavy header.
class Flags {
 public:
  using Store = std::function<void(const std::string&)>;

  virtual ~Flags() = default;

  virtual void describe(const std::string& summary, const std::string& example) = 0;
  // A heading in the help, for the flags that follow.
  virtual void begin_group(const std::string& name) = 0;

  // A `type` in square brackets lets the value be left out, which stores an empty one.
  virtual void add_text(const std::string& flag, const std::string& type, const std::string& help,
                        Store store) = 0;
  virtual void add_list(const std::string& flag, const std::string& type, std::vector<std::string>& target,
                        const std::string& help) = 0;
  virtual void add_switch(const std::string& flag, bool& target, const std::string& help) = 0;

  // On the command line, where a line break is hard to type, \n then gives one, and \\n gives \n.
  virtual void allow_line_breaks(const std::string& flag) = 0;
  virtual void require(const std::string& flag) = 0;
  virtual void needs(const std::string& flag, const std::string& other) = 0;
  // Unless `flag`'s value is one that `is_compatible`.
  virtual void excludes(const std::string& flag, const std::string& other,
                        std::function<bool(const std::string&)> is_compatible) = 0;

  template <typename Target>
  void add_string(const std::string& flag, const std::string& type, Target& target, const std::string& help) {
    add_text(flag, type, help, [&target](const std::string& text) { target = text; });
  }

  template <typename Number, typename Target>
  void add_number(const std::string& flag, Target& target, const std::string& help,
                  Number least = std::numeric_limits<Number>::lowest(),
                  Number most = std::numeric_limits<Number>::max(),
                  const std::string& type = std::is_integral_v<Number> ? "N" : "F") {
    add_text(flag, type, help,
             [=, &target](const std::string& text) { target = parse_number(flag, text, least, most); });
  }

  // From 1 to `most`, with commas between them.
  void add_counts(const std::string& flag, std::vector<int64_t>& target, const std::string& help,
                  int64_t most) {
    add_text(flag, "N,...", fmt::format("{} (default: {})", help, target.front()),
             [=, &target](const std::string& text) { target = parse_numbers<int64_t>(flag, text, 1, most); });
  }

  // With commas between them.
  void add_token_ids(const std::string& flag, std::vector<int32_t>& target, const std::string& help) {
    add_text(flag, "ID,...", help, [=, &target](const std::string& text) {
      target = parse_numbers<int32_t>(flag, text, 0, std::numeric_limits<int32_t>::max());
    });
  }

  template <typename Value, typename Target>
  void add_choice(const std::string& flag, Target& target, const std::map<std::string, Value>& choices,
                  const std::string& help) {
    std::string names;
    for (const auto& choice : choices) names += (names.empty() ? "" : "|") + choice.first;
    add_text(flag, names, help, [=, &target](const std::string& text) {
      if (!choices.contains(text)) fail("{} must be one of {}, not '{}'", flag, names, text);
      target = choices.at(text);
    });
  }

 private:
  template <typename Number>
  static std::vector<Number> parse_numbers(const std::string& flag, const std::string& text, Number least,
                                           Number most) {
    std::vector<Number> numbers;
    for (size_t begin = 0, end = 0; end < text.size() || numbers.empty(); begin = end + 1) {
      end = std::min(text.find(',', begin), text.size());
      numbers.push_back(parse_number(flag, text.substr(begin, end - begin), least, most));
    }
    return numbers;
  }

  // CLI11's own conversions read 010 as octal and an empty value as none.
  template <typename Number>
  static Number parse_number(const std::string& flag, const std::string& text, Number least, Number most) {
    Number value = 0;
    const char* end = text.data() + text.size();
    const std::from_chars_result parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end) {
      fail("{} needs a {}number, not '{}'", flag, std::is_integral_v<Number> ? "whole " : "", text);
    }
    const bool is_within = value >= least && value <= most;
    if (!is_within) fail("{} must be from {} to {}, not {}", flag, least, most, text);
    return value;
  }
};

}  // namespace shoal::cli
