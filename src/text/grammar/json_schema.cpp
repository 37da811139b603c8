#include "text/grammar/json_schema.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/error.h"

namespace shoal {
namespace {

using Schema = OrderedJson;
using Keywords = std::vector<std::string>;

constexpr int64_t kMaxParts = 10'000;
constexpr int kMaxDepth = 64;
constexpr size_t kMaxPropertyBytes = 1000;

const std::map<std::string, Keywords>& keywords_by_type() {
  static const Keywords bounds = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"};
  static const std::map<std::string, Keywords> keywords = {
      {"array", {"items", "prefixItems", "unevaluatedItems", "minItems", "maxItems"}},
      {"boolean", {}},
      {"integer", bounds},
      {"null", {}},
      {"number", bounds},
      {"object",
       {"properties", "required", "additionalProperties", "unevaluatedProperties", "patternProperties",
        "propertyNames", "minProperties", "maxProperties"}},
      {"string", {"minLength", "maxLength", "pattern", "format"}}};
  return keywords;
}

bool is_unsupported(std::string_view keyword) {
  constexpr auto kKeywords = std::to_array<std::string_view>(
      {"not", "if", "contains", "uniqueItems", "dependencies", "dependentRequired", "dependentSchemas",
       "$dynamicRef", "$recursiveRef"});
  return std::ranges::count(kKeywords, keyword) > 0;
}

bool is_constraint(const std::string& keyword) {
  constexpr auto kGeneral =
      std::to_array<std::string_view>({"type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"});
  return std::ranges::count(kGeneral, keyword) > 0 || is_unsupported(keyword) ||
         std::ranges::any_of(keywords_by_type(),
                             [&](const auto& it) { return std::ranges::count(it.second, keyword) > 0; });
}

// Null if the reference leads nowhere in the schema.
const Schema* find_target(const Schema& reference, const Schema& root) try {
  const auto address = reference.get<std::string>();
  return address.starts_with('#') ? &root.at(Schema::json_pointer(address.substr(1))) : nullptr;
} catch (const Schema::exception&) {
  return nullptr;
}

Schema as_list(const Schema& value) { return value.is_array() ? value : Schema::array({value}); }
bool lists(const Schema& list, const Schema& value) { return std::ranges::find(list, value) != list.end(); }

// XGrammar's own patterns allow February 31, leap seconds and leading zeros, which programs refuse to read.
std::optional<std::string> pattern_of_format(const Schema& format) {
  std::string date = R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
                     R"(|(0[13578]|1[02])-31))"
                     R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  if (format == "ipv4") return fmt::format(R"({0}(\.{0}){{3}})", octet);
  if (format == "date") return date;
  if (format == "time") return time;
  return format == "date-time" ? std::optional(date + "T" + time) : std::nullopt;
}

// A format only annotates, so any other constraint takes its place.
void settle_format(Schema& schema) {
  if (!schema.contains("format")) return;
  if (!schema.contains("pattern") && !schema.contains("minLength") && !schema.contains("maxLength")) {
    const std::optional<std::string> pattern = pattern_of_format(schema["format"]);
    if (!pattern) return;
    schema["pattern"] = *pattern;
  }
  schema.erase("format");
}

void round_bounds(Schema& schema) {
  for (const std::string key : {"minimum", "exclusiveMaximum", "maximum", "exclusiveMinimum"}) {
    if (!schema.contains(key) || !schema[key].is_number_float()) continue;
    const auto bound = schema[key].get<double>();
    schema[key] = key == "minimum" || key == "exclusiveMaximum" ? std::ceil(bound) : std::floor(bound);
  }
}

class Narrower {
 public:
  Narrower(const Schema& root, RegexPlace strings) : root_(root), strings_(strings) {}

  Schema narrow_all() {
    Schema whole = narrow(root_, {});
    // Narrowing one target may name further ones.
    for (size_t i = 0; i < targets_.size(); ++i) {
      const std::string address = targets_[i];
      whole["$defs"][std::to_string(i)] = narrow(*find_target(address, root_), {address});
    }
    return whole;
  }

 private:
  struct Place {
    Place operator/(const std::string& key) const { return {address + "/" + key, depth + 1}; }
    [[noreturn]] void refuse(std::string_view problem) const {
      fail("the schema {}{}", address == "#" ? "" : fmt::format("at {} ", address), problem);
    }

    std::string address = "#";
    int depth = 0;
  };

  void count_part(const Place& place) {
    if (++parts_ > kMaxParts) fail("the schema is too large: it has more than {} parts", kMaxParts);
    if (place.depth > kMaxDepth) fail("the schema is too large: it is nested more than {} deep", kMaxDepth);
  }

  static Schema constraints_of(const Schema& schema, const Place& place) {
    if (schema == false) place.refuse("is false, which no output can satisfy");
    if (schema != true && !schema.is_object()) place.refuse("must be an object");
    Schema kept = Schema::object();
    for (const auto& [key, value] : schema.items()) {
      if (is_constraint(key) && (key != "uniqueItems" || value == true)) kept[key] = value;
    }
    if (const auto constant = kept.find("const"); constant != kept.end()) {
      const bool is_possible = !kept.contains("enum") || lists(kept["enum"], *constant);
      kept["enum"] = is_possible ? Schema::array({*constant}) : Schema::array();
      kept.erase("const");
    }
    return kept;
  }

  const Schema& target_of(const Schema& reference, const Place& place) const {
    const Schema* target = find_target(reference, root_);
    if (target == nullptr) {
      place.refuse(fmt::format("has the $ref {}, which is no part of it", reference.dump()));
    }
    return *target;
  }

  // One schema that demands what both do.
  static Schema merged(Schema schema, const Schema& other, const Place& place) {
    const auto is_closed = [](const Schema& it) {
      return it.value("additionalProperties", Schema(true)) != true;
    };
    const auto adds_names = [](const Schema& from, const Schema& to) {
      const Schema names = from.value("properties", Schema::object());
      return std::ranges::any_of(names.items(), [&](const auto& it) {
        return !to.contains("properties") || !to["properties"].contains(it.key());
      });
    };
    if ((is_closed(schema) && adds_names(other, schema)) || (is_closed(other) && adds_names(schema, other))) {
      place.refuse(
          "combines additionalProperties with the properties of another schema, which is not supported");
    }
    for (const auto& [key, value] : other.items()) {
      if (!schema.contains(key) || schema[key] == value) {
        schema[key] = value;
      } else if (key == "required" || key == "allOf") {
        schema[key].insert(schema[key].end(), value.begin(), value.end());
      } else if (key == "properties") {
        for (const auto& [name, part] : value.items()) {
          schema[key][name] =
              schema[key].contains(name) ? Schema{{"allOf", {schema[key][name], part}}} : part;
        }
      } else {
        place.refuse(fmt::format("combines two values of {}, which is not supported", key));
      }
    }
    return schema;
  }

  // Without allOf and $ref at its top.
  Schema flattened(const Schema& given, const Place& place) {
    count_part(place);
    Schema schema = constraints_of(given, place);
    Schema parts = schema.value("allOf", Schema::array());
    if (schema.contains("$ref")) parts.push_back(target_of(schema["$ref"], place));
    schema.erase("allOf");
    schema.erase("$ref");
    for (const Schema& part : parts) {
      schema = merged(std::move(schema), flattened(part, {place.address, place.depth + 1}), place);
    }
    return schema;
  }

  Schema narrow(const Schema& given, const Place& place) try {
    const Schema own = constraints_of(given, place);
    if (own.size() == 1 && own.contains("$ref")) return refer_to(own["$ref"], place);
    if (own.size() == 1 && own.value("allOf", Schema()).size() == 1) {
      return narrow(own["allOf"][0], place / "allOf");
    }
    Schema schema = flattened(own, place);
    for (const auto& entry : schema.items()) {
      if (is_unsupported(entry.key())) {
        place.refuse(fmt::format("has {}, which is not supported", entry.key()));
      }
    }
    if (schema.contains("oneOf") || schema.contains("anyOf")) {
      const bool is_tagged = given.is_object() && given.contains("discriminator");
      return narrow_branches(std::move(schema), is_tagged ? given["discriminator"] : Schema(), place);
    }
    if (schema.contains("enum")) return narrow_values(schema, place);
    Schema branches = Schema::array();
    for (const Schema& type : types_of(schema)) branches.push_back(narrow_type(schema, type, place));
    if (branches.empty()) return Schema::object();
    return branches.size() == 1 ? branches[0] : Schema{{"anyOf", branches}};
  } catch (const Schema::exception& error) {
    const std::string_view cause = error.what();
    place.refuse(fmt::format("is malformed: {}", cause.substr(cause.find("] ") + 2)));
  }

  Schema refer_to(const Schema& reference, const Place& place) {
    count_part(place);
    flattened(target_of(reference, place), place);  // throws for references that only lead to each other
    const auto address = reference.get<std::string>();
    if (std::ranges::count(targets_, address) == 0) targets_.push_back(address);
    return {{"$ref", fmt::format("#/$defs/{}", std::ranges::find(targets_, address) - targets_.begin())}};
  }

  // Without `type`, those that its keywords concern.
  static Schema types_of(const Schema& schema) {
    if (schema.contains("type")) return as_list(schema["type"]);
    Schema types = Schema::array();
    for (const auto& [type, keywords] : keywords_by_type()) {
      const auto is_used = [&](const std::string& keyword) { return schema.contains(keyword); };
      if (type != "integer" && std::ranges::any_of(keywords, is_used)) types.push_back(type);
    }
    return types;
  }

  Schema narrow_branches(Schema schema, const Schema& discriminator, const Place& place) {
    const std::string key = schema.contains("oneOf") ? "oneOf" : "anyOf";
    Schema branches = schema[key];
    if (!branches.is_array() || branches.empty()) place.refuse(fmt::format("must have a list in {}", key));
    schema.erase(key);
    if (discriminator.contains("propertyName")) schema["required"].push_back(discriminator["propertyName"]);
    if (!schema.empty()) {
      for (Schema& branch : branches) branch = {{"allOf", {schema, branch}}};
    }
    Schema narrow_ones = Schema::array();
    for (size_t i = 0; i < branches.size(); ++i) {
      for (size_t other = 0; key == "oneOf" && other < branches.size(); ++other) {
        if (other == i || rules_out(branches[i], branches[other], place)) continue;
        place.refuse("has a oneOf whose branches may overlap, which is not supported; use anyOf");
      }
      narrow_ones.push_back(narrow(branches[i], place / fmt::format("{}/{}", key, i)));
    }
    return {{"anyOf", narrow_ones}};
  }

  // Whether it is plain that no output for the first schema satisfies the second.
  bool rules_out(const Schema& first, const Schema& second, const Place& place) {
    const Schema written = flattened(first, place);
    const Schema other = flattened(second, place);
    const std::set<std::string> types = types_allowed_by(other, root_);
    const auto is_shared = [&](const std::string& type) { return types.contains(type); };
    if (std::ranges::none_of(types_allowed_by(written, root_), is_shared)) return true;
    if (written.contains("enum") && other.contains("enum")) {
      return std::ranges::none_of(written["enum"],
                                  [&](const Schema& it) { return lists(other["enum"], it); });
    }
    if (types_of(written) != Schema::array({"object"}) || !written.contains("properties")) return false;
    const Schema& properties = written["properties"];
    const Schema required = written.value("required", Schema::array());
    const Schema others = other.value("properties", Schema::object());
    const auto differs = [&](const std::string& name) {
      if (!others.contains(name)) return other.value("additionalProperties", Schema()) == false;
      return properties.contains(name) && rules_out(properties[name], others[name], place / name);
    };
    const auto is_never_written = [&](const std::string& name) {
      return !properties.contains(name) && !lists(required, name) &&
             written.value("additionalProperties", Schema(false)) == false;
    };
    return std::ranges::any_of(required.get<Keywords>(), differs) ||
           std::ranges::any_of(other.value("required", Keywords()), is_never_written);
  }

  Schema narrow_values(const Schema& schema, const Place& place) const {
    for (const auto& entry : schema.items()) {
      if (entry.key() == "enum" || entry.key() == "type" || entry.key() == "format") continue;
      place.refuse(fmt::format("has {} beside enum or const, which is not supported", entry.key()));
    }
    Schema without_values = schema;
    without_values.erase("enum");
    const std::set<std::string> types = types_allowed_by(without_values, root_);
    Schema values = Schema::array();
    for (const Schema& value : schema["enum"].get<Schema::array_t>()) {
      if (types.contains(type_of(value))) values.push_back(value);
    }
    if (values.empty()) place.refuse("allows no value");
    return {{"enum", values}};
  }

  Schema narrow_type(const Schema& given, const Schema& type, const Place& place) {
    const auto keywords = keywords_by_type().find(type.get<std::string>());
    if (keywords == keywords_by_type().end()) {
      place.refuse(fmt::format("has the unknown type {}", type.dump()));
    }
    Schema schema = {{"type", type}};
    for (const std::string& keyword : keywords->second) {
      if (given.contains(keyword)) schema[keyword] = given[keyword];
    }
    if (type == "string") settle_format(schema);
    if (schema.contains("pattern")) schema["pattern"] = narrow_pattern(schema["pattern"], place);
    if (type == "integer") round_bounds(schema);
    if (type == "array") narrow_array(schema, place);
    if (type == "object") narrow_object(schema, place);
    return schema;
  }

  std::string narrow_pattern(const Schema& pattern, const Place& place) const {
    return blaming("the schema at " + place.address,
                   [&] { return plain_regex(pattern.get<std::string>(), strings_); });
  }

  // `key` holds the schema of the items or properties that have none of their own.
  void narrow_rest(Schema& schema, const std::string& key, const std::string& later_name, bool is_open,
                   const Place& place) {
    const Schema rest = schema.value(key, schema.value(later_name, Schema(is_open)));
    schema.erase(later_name);
    schema[key] = rest.is_boolean() ? rest : narrow(rest, place / key);
  }

  void narrow_array(Schema& schema, const Place& place) {
    // As drafts before 2020 write a tuple.
    if (schema.value("items", Schema()).is_array()) {
      schema["prefixItems"] = Schema(schema["items"]);
      schema["items"] = false;
    }
    for (size_t i = 0; schema.contains("prefixItems") && i < schema["prefixItems"].size(); ++i) {
      schema["prefixItems"][i] = narrow(schema["prefixItems"][i], place / fmt::format("prefixItems/{}", i));
    }
    narrow_rest(schema, "items", "unevaluatedItems", /*is_open=*/!schema.contains("prefixItems"), place);
  }

  // An object that lists properties gets no others, unless it asks for them.
  void narrow_object(Schema& schema, const Place& place) {
    const bool has_names = schema.contains("properties") || schema.contains("required");
    const size_t pattern_count = schema.value("patternProperties", Schema::object()).size();
    if ((has_names ? 1 : 0) + pattern_count + schema.count("propertyNames") > 1) {
      place.refuse(
          "combines properties, patternProperties and propertyNames, or several patterns, which is not "
          "supported");
    }
    const Keywords required = schema.value("required", Keywords());
    for (const std::string& name : required) {
      if (schema["properties"].contains(name)) continue;
      schema["properties"][name] = schema.value("additionalProperties", Schema(true));
    }
    for (const std::string key : {"properties", "patternProperties"}) {
      if (!schema.contains(key)) continue;
      Schema parts = Schema::object();
      for (const auto& [name, part] : schema[key].get_ref<const Schema::object_t&>()) {
        if (name.size() > kMaxPropertyBytes) {
          place.refuse(fmt::format("has a name of more than {} bytes", kMaxPropertyBytes));
        }
        if (part != false || std::ranges::count(required, name) > 0) {
          parts[key == "properties" ? name : narrow_pattern(name, place)] =
              narrow(part, place / fmt::format("{}/{}", key, name));
        } else {
          schema["additionalProperties"] = false;
        }
      }
      schema[key] = parts;
    }
    if (schema.contains("propertyNames")) {
      const Schema name = {{"allOf", {{{"type", "string"}}, schema["propertyNames"]}}};
      schema["propertyNames"] = narrow(name, place / "propertyNames");
    }
    if (pattern_count > 0) schema["additionalProperties"] = false;
    const bool is_open = !schema.contains("properties");
    narrow_rest(schema, "additionalProperties", "unevaluatedProperties", is_open, place);
    // A grammar cannot keep the model from repeating a name of its own choice.
    const bool has_free_names = pattern_count > 0 || schema["additionalProperties"] != false;
    if (has_free_names && schema.value("minProperties", 0) > std::max<int64_t>(std::ssize(required), 1)) {
      place.refuse("has minProperties for names that it does not list, which is not supported");
    }
  }

  const Schema& root_;
  RegexPlace strings_;
  std::vector<std::string> targets_;  // of references; the new $defs are named by these indices
  int64_t parts_ = 0;
};

std::set<std::string> collect_types(const Schema& part, const Schema& root, int& budget) {
  std::set<std::string> types;
  if (part.is_object() && --budget > 0) {
    for (const Schema& type : as_list(part.value("type", Schema::array()))) {
      if (type.is_string()) types.insert(type.get<std::string>());
    }
    if (types.contains("number")) types.insert("integer");
    if (!types.empty()) return types;
    for (const Schema& value : part.value("enum", Schema::array())) types.insert(type_of(value));
    if (part.contains("const")) types.insert(type_of(part["const"]));
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      for (const Schema& branch : part.value(key, Schema::array())) {
        types.merge(collect_types(branch, root, budget));
      }
    }
    if (const Schema* target = part.contains("$ref") ? find_target(part["$ref"], root) : nullptr) {
      types.merge(collect_types(*target, root, budget));
    }
  }
  if (!types.empty()) return types;
  for (const auto& entry : keywords_by_type()) types.insert(entry.first);
  return types;
}

}  // namespace

OrderedJson narrowed(const OrderedJson& schema, RegexPlace strings) {
  return Narrower(schema, strings).narrow_all();
}

std::set<std::string> types_allowed_by(const OrderedJson& part, const OrderedJson& root) {
  int budget = kMaxDepth;  // of parts to look at, since references may form a cycle
  return collect_types(part, root, budget);
}

std::string type_of(const OrderedJson& value) {
  const bool is_whole = value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
  return is_whole ? "integer" : value.type_name();
}

}  // namespace shoal
