#include "text/reply/call_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "text/grammar/json_schema.h"
#include "text/reply/pieces.h"
#include "text/reply/reply_rules.h"
#include "text/strings.h"

namespace shoal {
namespace {

constexpr size_t kMaxNameBytes = 256;

std::optional<OrderedJson> as_json(std::string_view text) try {
  return parse_ordered_json(text, "");
} catch (const InputError&) {
  return std::nullopt;
}

bool is_name(std::string_view text) {
  return !text.empty() && text.size() <= kMaxNameBytes &&
         text.find_first_of(" \n\"{") == std::string_view::npos;
}

// Objects with a name and arguments in either order, alone or in a list.
class ObjectReader final : public CallReader {
 public:
  ObjectReader(const CallStyle& style, const ReplyRules& rules) : style_(style), rules_(rules) {}

  bool take(char c, std::vector<ToolCall>& calls) override {
    if (nesting_.depth() == 0) {
      if (c != '{') return take_between_objects(c);
      object_ = {};
    }
    const bool is_at_top = nesting_.depth() <= 1;
    const bool is_outside_strings = nesting_.add(c);
    if (nesting_.depth() == 0 || (is_at_top && is_outside_strings && c == ',')) return end_member(calls);
    if (is_at_top && is_outside_strings && !object_.key) {
      if (c == ':') object_.key = std::exchange(object_.text, {});
    } else if (!holds_arguments()) {
      object_.text += c;
    } else if (!is_at_top || !is_outside_strings || !is_space(c)) {
      object_.arguments += c;
    }
    return pass_on(calls);
  }

 private:
  struct Object {
    std::optional<std::string> key;  // of the member whose value is being read, in its quotes
    std::string text;                // of that key or value so far
    std::string name;
    std::string arguments;  // that have not been passed on
    bool is_added = false;
  };

  bool take_between_objects(char c) {
    if (std::exchange(has_list_ended_, c == ']')) return false;
    return is_space(c) || std::string_view("[],;").find(c) != std::string_view::npos;
  }

  bool holds_arguments() const { return object_.key == R"("arguments")" || object_.key == R"("parameters")"; }

  bool end_member(std::vector<ToolCall>& calls) {
    if (std::exchange(object_.key, std::nullopt) == R"("name")" && !object_.is_added) {
      const std::optional<OrderedJson> name = as_json(object_.text);
      object_.name = name && name->is_string() ? name->get<std::string>() : "";
      // Without a mark, only a tool's name tells a call from an answer in JSON.
      if (style_.opening.empty() ? rules_.find_tool(object_.name) == nullptr : !is_name(object_.name)) {
        return false;
      }
    }
    object_.text.clear();
    if (nesting_.depth() == 0 && !object_.is_added) {
      if (object_.name.empty() || (style_.opening.empty() && object_.arguments.empty())) return false;
      if (object_.arguments.empty()) object_.arguments = "{}";
    }
    return pass_on(calls);
  }

  bool pass_on(std::vector<ToolCall>& calls) {
    if (object_.name.empty() || object_.arguments.empty()) return true;
    if (!std::exchange(object_.is_added, true)) calls.push_back({.name = object_.name});
    calls.back().arguments += std::exchange(object_.arguments, {});
    return true;
  }

  const CallStyle& style_;
  const ReplyRules& rules_;
  JsonNesting nesting_;
  Object object_;
  bool has_list_ended_ = false;
};

// NAME[ARGS]{...}. Other fields in brackets may follow the name.
class NamedJsonReader final : public CallReader {
 public:
  explicit NamedJsonReader(const CallStyle& style) : style_(style) {}

  bool take(char c, std::vector<ToolCall>& calls) override {
    if (!heading_.ends_with(style_.after_name)) {
      heading_ += c;
      if (!heading_.ends_with(style_.after_name)) return heading_.size() <= kMaxNameBytes;
      const std::string name(trimmed(std::string_view(heading_).substr(0, heading_.find('['))));
      if (is_name(name)) calls.push_back({.name = name});
      return is_name(name);
    }
    std::string& arguments = calls.back().arguments;
    if (nesting_.depth() == 0 && (c != '{' || !arguments.empty())) return arguments.empty() && is_space(c);
    nesting_.add(c);
    arguments += c;
    return true;
  }

 private:
  const CallStyle& style_;
  std::string heading_;
  JsonNesting nesting_;
};

// Only the schema tells whether a bare 7 or true is a string.
OrderedJson read_value(const std::string& text, const std::string& key, const Tool* tool) {
  const OrderedJson none = OrderedJson::object();
  const OrderedJson& root = tool != nullptr ? tool->parameters : none;
  const auto properties = root.find("properties");
  const OrderedJson& schema =
      properties != root.end() && properties->contains(key) ? properties->at(key) : none;
  const std::set<std::string> types = types_allowed_by(schema, root);
  const std::string word(trimmed(text));
  // Some templates write values as Python does.
  const bool is_pythonic = word == "True" || word == "False";
  const std::optional<OrderedJson> value = as_json(word == "None" ? "null"
                                                   : is_pythonic  ? lower_case(word)
                                                                  : word);
  if (value && (!types.contains("string") || (!value->is_string() && types.contains(type_of(*value))))) {
    return *value;
  }
  // A grammar lets white space surround a string that has a constraint.
  const bool is_constrained =
      std::ranges::any_of(std::array{"enum", "const", "pattern", "format", "$ref", "maxLength"},
                          [&](auto it) { return schema.contains(it); });
  return is_constrained ? word : text;
}

// A name, and then each argument between tags. An argument is passed on once it is whole.
class ParameterReader final : public CallReader {
 public:
  ParameterReader(const CallStyle& style, const ReplyRules& rules)
      : style_(style), tags_(style.tags), rules_(rules) {}

  bool take(char c, std::vector<ToolCall>& calls) override {
    if (place_ == Place::end) return false;
    text_ += c;
    if (place_ == Place::name) return read_name(calls);
    std::string& arguments = calls.back().arguments;
    if (place_ == Place::between && take_up_to(style_.closing)) {
      arguments += '}';
      place_ = Place::end;
    } else if (place_ == Place::between && take_up_to(tags_.before_key)) {
      place_ = Place::key;
    } else if (place_ == Place::key && take_up_to(tags_.after_key)) {
      key_ = trimmed(taken_);
      place_ = tags_.before_value.empty() ? Place::value : Place::before_value;
    } else if (place_ == Place::before_value && take_up_to(tags_.before_value)) {
      place_ = Place::value;
    } else if (place_ == Place::value && take_up_to(tags_.after_value)) {
      if (taken_.starts_with(tags_.padding)) taken_.erase(0, tags_.padding.size());
      if (taken_.ends_with(tags_.padding)) taken_.resize(taken_.size() - tags_.padding.size());
      arguments += fmt::format("{}{}: {}", arguments.size() > 1 ? ", " : "", as_json_string(key_),
                               to_text(read_value(taken_, key_, rules_.find_tool(calls.back().name))));
      place_ = Place::between;
    }
    return true;
  }

 private:
  enum class Place : uint8_t { name, between, key, before_value, value, end };

  bool take_up_to(std::string_view tag) {
    if (!text_.ends_with(tag)) return false;
    taken_ = text_.substr(0, text_.size() - tag.size());
    text_.clear();
    return true;
  }

  bool read_name(std::vector<ToolCall>& calls) {
    const std::string_view before = trimmed(style_.before_name);
    std::string_view name = text_;
    name.remove_prefix(std::min(name.find_first_not_of(kSpaces), name.size()));
    if (name.size() <= before.size()) return before.starts_with(name);
    const char last = name.back();
    if (last != '>' && last != '<' && last != '\n') return name.size() <= kMaxNameBytes;
    name = trimmed(name.substr(before.size(), name.size() - before.size() - 1));
    if (!is_name(name)) return false;
    calls.push_back({.name = std::string(name), .arguments = "{"});
    text_ = last;
    place_ = Place::between;
    return true;
  }

  const CallStyle& style_;
  const CallStyle::ParameterTags& tags_;
  const ReplyRules& rules_;
  Place place_ = Place::name;
  std::string text_;   // since the last tag
  std::string taken_;  // between the last two
  std::string key_;
};

}  // namespace

std::unique_ptr<CallReader> CallReader::of(const CallStyle& style, const ReplyRules& rules) {
  if (style.body == CallStyle::Body::object) return std::make_unique<ObjectReader>(style, rules);
  if (style.body == CallStyle::Body::named_json) return std::make_unique<NamedJsonReader>(style);
  return std::make_unique<ParameterReader>(style, rules);
}

}  // namespace shoal
