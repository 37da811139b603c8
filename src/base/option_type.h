#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json.h"

namespace shoal {

// An option's value. A choice of an enumeration holds its number, and an unset option nothing.
using OptionValue = std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<std::string>,
                                 std::vector<int64_t>, std::vector<int32_t>,
                                 std::vector<std::vector<int32_t>>, std::map<int32_t, double>>;

template <typename T>
OptionValue to_option_value(const T& value) {
  if constexpr (std::is_enum_v<T> || (std::is_integral_v<T> && !std::is_same_v<T, bool>)) {
    return static_cast<int64_t>(value);
  } else {
    return value;
  }
}

template <typename T>
T from_option_value(OptionValue value) {
  if constexpr (std::is_enum_v<T> || (std::is_integral_v<T> && !std::is_same_v<T, bool>)) {
    return static_cast<T>(std::get<int64_t>(value));
  } else {
    return std::get<T>(std::move(value));
  }
}

inline constexpr double kUnbounded = std::numeric_limits<double>::max();

// The values that an option takes, and how they are written as a flag and in JSON. Errors name the option.
struct OptionType {
  enum class Kind : uint8_t {
    toggle,
    truth,
    integer,
    real,
    bytes,
    text,
    json,
    texts,
    counts,
    token_ids,
    token_id_lists,
    token_biases,
    choice
  };
  struct Choice {
    std::string name;
    OptionValue value;
  };

  // These three leave the limits to `check`. Only a flag that takes `texts` may be given several times.
  OptionValue parse(std::string_view flag, const std::vector<std::string>& words) const;
  OptionValue read(const JsonObject& object, std::string_view key) const;
  // Journals store this text, so it must stay the same from release to release.
  std::string to_text(const OptionValue& value) const;

  // Throws a BadKey for a value beyond the limits.
  void check(std::string_view name, const OptionValue& value) const;
  // Without those that only repeat an earlier one's value.
  std::vector<std::string> choice_names() const;

  Kind kind = Kind::toggle;
  std::string placeholder;  // in --help; square brackets let the value be left out
  double least = -kUnbounded;
  double most = kUnbounded;
  std::vector<Choice> choices;
  bool has_line_breaks = false;  // on the command line, \n gives one
  bool may_name_file = false;    // on the command line, in place of the text itself
};

// Whether ranks, tokens or bytes, a number in a flag is decimal and has nothing around it.
template <typename Number>
Number parse_flag_number(std::string_view flag, std::string_view text);

namespace takes {

// On if the flag is given. `truth` needs the word true or false, and so can stay unset.
OptionType toggle();
OptionType truth();
OptionType integer(double least = -kUnbounded, double most = kUnbounded);
OptionType real(double least, double most, std::string placeholder = "F");
OptionType bytes(double least, double most);
OptionType text(std::string placeholder);
OptionType texts(std::string placeholder);
// Held as text, with its keys in the order written.
OptionType json(std::string placeholder = "JSON");
OptionType with_line_breaks(OptionType type);
OptionType or_file(OptionType type);
// With commas between them.
OptionType counts(double most);
OptionType token_ids();
OptionType token_id_lists();
OptionType token_biases(double least, double most);

OptionType one_of(std::vector<OptionType::Choice> choices);

// A later name for the same value is a synonym, which --help leaves out.
template <typename T>
OptionType choice(const std::vector<std::pair<std::string, T>>& named) {
  std::vector<OptionType::Choice> choices;
  choices.reserve(named.size());
  for (const auto& [name, value] : named) choices.push_back({name, to_option_value(value)});
  return one_of(std::move(choices));
}

}  // namespace takes

}  // namespace shoal
