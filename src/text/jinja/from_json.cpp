#include "text/jinja/from_json.h"

#include <nlohmann/json.hpp>

#include <limits>

#include "base/error.h"
#include "text/utf8.h"

namespace shoal::jinja {
namespace {

Value checked_text(const std::string& text) {
  require_valid_utf8(text, "a string");
  return text;
}

Value to_value(const OrderedJson& json, int depth) {
  constexpr int kMaxDepth = 128;
  if (depth > kMaxDepth) fail("nested more than {} deep", kMaxDepth);
  if (json.is_array()) {
    List items;
    for (const OrderedJson& item : json) items.push_back(to_value(item, depth + 1));
    return items;
  }
  if (json.is_object()) {
    Dict entries;
    for (const auto& entry : json.items()) {
      entries.emplace_back(checked_text(entry.key()), to_value(entry.value(), depth + 1));
    }
    return entries;
  }
  if (json.is_string()) return checked_text(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (!json.is_number()) return None();
  const bool is_too_large =
      json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  return json.is_number_float() || is_too_large ? Value(json.get<double>()) : json.get<int64_t>();
}

}  // namespace

Variables variables_of(const OrderedJson& object) {
  Variables variables;
  for (const auto& entry : object.items()) {
    variables[entry.key()] = blaming(entry.key(), [&] { return to_value(entry.value(), 0); });
  }
  return variables;
}

}  // namespace shoal::jinja
