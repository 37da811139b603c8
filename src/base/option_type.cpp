#include "base/option_type.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <span>

#include "base/error.h"
#include "base/text_file.h"
#include "base/units.h"

namespace shoal {
namespace {

using Kind = OptionType::Kind;
using TokenBiases = std::map<int32_t, double>;

// As in vLLM, 32k is 32,000 and 32K is 32,768.
int64_t parse_whole_number(std::string_view flag, std::string_view text) {
  const bool has_unit = text.size() > 1 && (text.ends_with('k') || text.ends_with('K'));
  if (!has_unit || text.find_first_not_of("0123456789") + 1 < text.size()) {
    return parse_flag_number<int64_t>(flag, text);
  }
  return int64_t{parse_flag_number<int32_t>(flag, text.substr(0, text.size() - 1))} *
         (text.back() == 'k' ? 1000 : 1024);
}

template <typename Number>
std::vector<Number> parse_list(std::string_view flag, std::string_view text) {
  std::vector<Number> numbers;
  for (size_t begin = 0, end = 0; end < text.size() || numbers.empty(); begin = end + 1) {
    end = std::min(text.find(',', begin), text.size());
    numbers.push_back(parse_flag_number<Number>(flag, text.substr(begin, end - begin)));
  }
  return numbers;
}

TokenBiases read_token_biases(const JsonObject& object, std::string_view key) {
  TokenBiases biases;
  const JsonObject given = object.object(key);
  for (const std::string& id : given.keys()) {
    int32_t token = -1;
    const char* end = id.data() + id.size();
    if (std::from_chars(id.data(), end, token).ptr != end || token < 0) {
      object.reject(key, "must have token ids as its keys");
    }
    biases[token] = given.required<double>(id);
  }
  return biases;
}

// JSON and grammars have marks that the name of a file lacks.
std::string text_or_file(std::string_view flag, const std::string& word) {
  const bool is_text = word.find_first_of("{[\n") != std::string::npos ||
                       word.find("::=") != std::string::npos || word.starts_with("start:");
  return is_text && !path_exists(word) ? word : blaming(flag, [&] { return read_text(word); });
}

std::string demand_of_choices(const OptionType& type) {
  const std::vector<std::string> names = type.choice_names();
  return fmt::format("must be {} or {}", fmt::join(std::span(names).first(names.size() - 1), ", "),
                     names.back());
}

std::string demand_of_range(const OptionType& type) {
  if (type.kind == Kind::bytes) {
    return fmt::format("must be from {} to {}", format_bytes(static_cast<int64_t>(type.least)),
                       format_bytes(static_cast<int64_t>(type.most)));
  }
  if (type.most < kUnbounded) return fmt::format("must be from {} to {}", type.least, type.most);
  return type.least == 0 ? "must be 0 or more" : fmt::format("must be at least {}", type.least);
}

}  // namespace

template <typename Number>
Number parse_flag_number(std::string_view flag, std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) {
    fail("{} needs a {}number, not '{}'", flag, std::is_integral_v<Number> ? "whole " : "", text);
  }
  return value;
}

template uint64_t parse_flag_number(std::string_view, std::string_view);

OptionValue OptionType::parse(std::string_view flag, const std::vector<std::string>& words) const {
  const std::string& word = words.back();
  switch (kind) {
    case Kind::integer:
      return parse_whole_number(flag, word);
    case Kind::real:
      return parse_flag_number<double>(flag, word);
    case Kind::bytes:
      return blaming(flag, [&] { return parse_bytes(word); });
    case Kind::text:
      return may_name_file ? text_or_file(flag, word) : word;
    case Kind::json:
      if (!may_name_file) return word;
      return shoal::to_text(parse_ordered_json(text_or_file(flag, word), path_exists(word) ? word : flag));
    case Kind::texts:
      return words;
    case Kind::counts:
      return parse_list<int64_t>(flag, word);
    case Kind::token_ids:
      return parse_list<int32_t>(flag, word);
    case Kind::token_id_lists:
    case Kind::token_biases:
      return read(JsonObject::of({{"the value", parse_json(word, flag)}}, std::string(flag)), "the value");
    default:
      const auto found = std::ranges::find(choices, word, &Choice::name);
      if (found == choices.end()) fail("{} {}, not '{}'", flag, demand_of_choices(*this), word);
      return found->value;
  }
}

OptionValue OptionType::read(const JsonObject& object, std::string_view key) const {
  switch (kind) {
    case Kind::toggle:
    case Kind::truth:
      return object.required<bool>(key);
    case Kind::integer:
    case Kind::bytes:
      return object.required<int64_t>(key);
    case Kind::real:
      return object.required<double>(key);
    case Kind::text:
      return object.required<std::string>(key);
    case Kind::json:
      return object.as_written(key);
    case Kind::texts:
      return object.list<std::string>(key);
    case Kind::counts:
      return object.list<int64_t>(key);
    case Kind::token_ids:
      return object.token_ids(key);
    case Kind::token_id_lists:
      return object.token_id_lists(key);
    case Kind::token_biases:
      return read_token_biases(object, key);
    default:
      const auto name = object.required<std::string>(key);
      const auto found = std::ranges::find(choices, name, &Choice::name);
      if (found == choices.end()) {
        object.reject(key, fmt::format("{}, not '{}'", demand_of_choices(*this), name));
      }
      return found->value;
  }
}

std::string OptionType::to_text(const OptionValue& value) const {
  if (const auto found = std::ranges::find(choices, value, &Choice::value); found != choices.end()) {
    return found->name;
  }
  const auto write = []<typename T>(const T& held) -> std::string {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return {};
    } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      return fmt::to_string(held);
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      return as_json_strings(held);
    } else {
      return shoal::to_text(held);
    }
  };
  return std::visit(write, value);
}

void OptionType::check(std::string_view name, const OptionValue& value) const {
  const auto refuse = [&](const std::string& demand, const auto& given) {
    throw BadKey(std::string(name), fmt::format("{} {}, not {}", name, demand, given));
  };
  const auto check_number = [&](auto number) {
    const bool is_within = static_cast<double>(number) >= least && static_cast<double>(number) <= most;
    if (!is_within) refuse(demand_of_range(*this), number);
  };
  const auto check_held = [&]<typename T>(const T& held) {
    if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, double>) {
      check_number(held);
    } else if constexpr (std::is_same_v<T, std::vector<int64_t>> || std::is_same_v<T, std::vector<int32_t>>) {
      std::ranges::for_each(held, check_number);
    } else if constexpr (std::is_same_v<T, TokenBiases>) {
      for (const auto& entry : held) check_number(entry.second);
    }
  };
  if (choices.empty() || value == OptionValue()) {
    std::visit(check_held, value);
  } else if (std::ranges::count(choices, value, &Choice::value) == 0) {
    refuse(demand_of_choices(*this), fmt::format("'{}'", to_text(value)));
  }
}

std::vector<std::string> OptionType::choice_names() const {
  std::vector<std::string> names;
  for (const Choice& choice : choices) {
    if (to_text(choice.value) == choice.name) names.push_back(choice.name);
  }
  return names;
}

namespace takes {

OptionType toggle() { return {.kind = Kind::toggle, .choices = {{"true", true}, {"false", false}}}; }
OptionType truth() { return {.kind = Kind::truth, .placeholder = "true|false", .choices = toggle().choices}; }
OptionType integer(double least, double most) { return {Kind::integer, "N", least, most}; }
OptionType real(double least, double most, std::string placeholder) {
  return {Kind::real, std::move(placeholder), least, most};
}
OptionType bytes(double least, double most) { return {Kind::bytes, "SIZE", least, most}; }
OptionType text(std::string placeholder) { return {Kind::text, std::move(placeholder)}; }
OptionType texts(std::string placeholder) { return {Kind::texts, std::move(placeholder)}; }
OptionType json(std::string placeholder) { return {Kind::json, std::move(placeholder)}; }
OptionType counts(double most) { return {Kind::counts, "N,...", 1, most}; }
OptionType token_ids() { return {Kind::token_ids, "ID,...", 0}; }
OptionType token_id_lists() { return {Kind::token_id_lists, "JSON"}; }
OptionType token_biases(double least, double most) { return {Kind::token_biases, "JSON", least, most}; }

OptionType with_line_breaks(OptionType type) {
  type.has_line_breaks = true;
  return type;
}

OptionType or_file(OptionType type) {
  type.may_name_file = true;
  type.placeholder.insert(0, "FILE|");
  return type;
}

OptionType one_of(std::vector<OptionType::Choice> choices) {
  OptionType type = {.kind = Kind::choice, .choices = std::move(choices)};
  type.placeholder = fmt::to_string(fmt::join(type.choice_names(), "|"));
  return type;
}

}  // namespace takes

}  // namespace shoal
