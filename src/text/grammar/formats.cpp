#include "text/grammar/formats.h"

#include <nlohmann/json.hpp>

#include "text/grammar/json_schema.h"

namespace shoal::formats {

OrderedJson literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
OrderedJson regex(std::string_view pattern) {
  return {{"type", "regex"}, {"pattern", plain_regex(pattern, RegexPlace::bare)}};
}

OrderedJson grammar(const std::string& rules) {
  const bool is_gbnf = rules.find("::=") != std::string::npos;
  return {{"type", "grammar"}, {"grammar", rules}, {"syntax", is_gbnf ? "ebnf" : "lark"}};
}

// Given free white space, a model that wants to write something else writes that for ever.
OrderedJson json(const OrderedJson& schema, std::string_view style) {
  return {{"type", "json_schema"},
          {"json_schema", narrowed(schema, style == "json" ? RegexPlace::in_json : RegexPlace::either)},
          {"style", style},
          {"max_whitespace_cnt", 1}};
}

OrderedJson text_without(const std::vector<std::string>& marks) {
  return {{"type", "any_text"}, {"excludes", marks}};
}

OrderedJson sequence(const std::vector<OrderedJson>& parts) {
  return {{"type", "sequence"}, {"elements", parts}};
}
OrderedJson one_of(const std::vector<OrderedJson>& parts) { return {{"type", "or"}, {"elements", parts}}; }
OrderedJson optional(const OrderedJson& part) { return {{"type", "optional"}, {"content", part}}; }
OrderedJson any_number_of(const OrderedJson& part) { return {{"type", "star"}, {"content", part}}; }

}  // namespace shoal::formats
