#include "apps/eval/data/fields.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "apps/records/python_literal.h"
#include "base/error.h"
#include "engine/options.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

constexpr auto kTextKeys = std::to_array<std::string_view>(
    {"stop", "stop_strings", "stop_sequences", "system", "system_prompt", "bad_words", "semantic_memory",
     "cached_current_subtask", "unnorm_key", "guided_regex", "guided_grammar"});

// VQA's own files wrap each answer in an object, SQuAD all of them, and OpenAI and the Hub each image.
Json unwrapped(const Json& value) {
  for (const char* key : {"answer", "url", "path", "text"}) {
    if (value.contains(key)) return value.at(key);
  }
  return value;
}

}  // namespace

bool names_match(std::string_view a, std::string_view b) {
  const auto folded = [](unsigned char c) { return c == ' ' ? '_' : std::tolower(c); };
  return std::ranges::equal(a, b, {}, folded, folded);
}

std::string Fields::find(std::string_view name) const {
  if (record_.json().contains(name)) return std::string(name);
  for (const auto& entry : record_.json().items()) {
    if (names_match(entry.key(), name)) return entry.key();
  }
  return {};
}

void Fields::reject_missing(std::string_view name) const {
  fail("{}: has no column '{}'; it has: {}", place(), name, fmt::join(record_.keys(), ", "));
}

std::string Fields::choose(const std::optional<std::string>& chosen,
                           std::initializer_list<std::string_view> usual) const {
  return choose(chosen, std::span(usual));
}

std::vector<std::string> Fields::untaken() const {
  std::vector<std::string> columns = record_.keys();
  std::erase_if(columns,
                [&](const std::string& column) { return taken_.contains(column) || !record_.has(column); });
  return columns;
}

std::string Fields::choose(const std::optional<std::string>& chosen,
                           std::span<const std::string_view> usual) const {
  if (chosen) {
    if (find(*chosen).empty()) reject_missing(*chosen);
    return take(find(*chosen));
  }
  for (const std::string_view name : usual) {
    if (std::string column = find(name); record_.has(column)) return take(std::move(column));
  }
  return {};
}

Json Fields::value(const std::string& column) const {
  if (is_from_table_) return literal(column);
  if (!record_.has(column)) return nullptr;
  return record_.json().at(column);
}

Json Fields::literal(const std::string& column) const {
  if (!record_.has(column)) return nullptr;
  const Json& stored = record_.json().at(column);
  Json parsed = stored.is_string() ? parse_python_list(stored.get_ref<const std::string&>()) : Json();
  return parsed.is_null() ? stored : parsed;
}

Json Fields::structure(const std::string& column) const {
  Json found = literal(column);
  if (!found.is_string() || !trimmed(found.get_ref<const std::string&>()).starts_with('{')) return found;
  const Json wrapped = parse_python_list("[" + text(column) + "]");
  return wrapped.size() == 1 ? wrapped[0] : found;
}

std::string Fields::text_of(const Json& value, const std::string& column) const {
  if (value.is_structured() || value.is_null()) {
    record_.reject(column, fmt::format("must hold text or numbers, but holds {}{}",
                                       value.is_null() ? "" : "an ", value.type_name()));
  }
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string Fields::text(const std::string& column) const {
  return record_.has(column) ? text_of(record_.json().at(column), column) : "";
}

std::vector<std::string> Fields::texts(const std::string& column) const {
  return texts_in(value(column), column);
}

std::vector<std::string> Fields::texts_in(const Json& value, const std::string& column) const {
  if (value.is_null()) return {};
  const Json found = unwrapped(value);
  if (!found.is_array()) return {text_of(found, column)};
  std::vector<std::string> all;
  for (const Json& item : found) {
    all.push_back(text_of(unwrapped(item), column));
  }
  return all;
}

std::vector<Point> Fields::points(const std::string& column) const {
  Json found = value(column);
  if (found.is_object() || (found.is_array() && !found.empty() && found[0].is_number())) {
    found = Json::array({found});
  }
  std::vector<Point> all;
  for (const Json& point : found) {
    const Json pair =
        point.contains("x") && point.contains("y") ? Json::array({point["x"], point["y"]}) : point;
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_number() || !pair[1].is_number()) {
      record_.reject(column, "must be a list of [x, y] pairs of numbers");
    }
    all.push_back({pair[0].get<double>(), pair[1].get<double>()});
  }
  return all;
}

std::vector<double> Fields::numbers(const std::string& column) const {
  const Json found = value(column);
  std::vector<double> all;
  for (const Json& row : found) {
    const auto is_number = [](const Json& it) { return it.is_number(); };
    if (!found.is_array() || row.empty() || row.size() != found[0].size() ||
        !std::ranges::all_of(row, is_number)) {
      record_.reject(column, "must be a list of equally long lists of numbers");
    }
    all.insert(all.end(), row.begin(), row.end());
  }
  return all;
}

std::string Fields::id(const std::string& column) const {
  if (!is_from_table_) return record_.json().at(column).dump();
  const std::string cell(trimmed(text(column)));
  const std::string whole = cell.substr(0, cell.size() - (cell.ends_with(".0") ? 2 : 0));
  const std::optional<int64_t> number = parse_integer(whole);
  return number && std::to_string(*number) == whole ? whole : as_json_string(cell);
}

Json Fields::setting(const std::string& column, std::string_view key) const {
  Json typed = value(column);
  if (!is_from_table_ || !typed.is_string() || std::ranges::count(kTextKeys, key) > 0) return typed;
  const auto option = std::ranges::find(generation_options(), key, &Option<GenerationOptions>::name);
  if (option != generation_options().end() && option->type.kind == OptionType::Kind::json) return typed;
  const Json wrapped = parse_python_list("[" + lower_case(text(column)) + "]");
  return wrapped.size() == 1 ? wrapped[0] : typed;
}

}  // namespace shoal::eval
