#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace shoal::jinja {
namespace {

using Method = Value (*)(const Value& self, const Arguments& arguments);
using Methods = std::map<std::string_view, Method>;

template <Side Where>
Value stripped(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.bind(Parameter{"chars", None()});
  return strip(self.text(), Where, characters);
}

template <Case Style>
Value with_case(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return change_case(self.text(), Style);
}

bool has_affix(std::string_view text, std::string_view affix, Side side) {
  Budget::spend(affix.size());
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side Where>
Value has_any_affix(const Value& self, const Arguments& arguments) {
  const auto [affixes] = arguments.bind(Parameter{"affix"});
  return std::ranges::any_of(affixes.is(Type::tuple) ? iterate(affixes) : List{affixes},
                             [&](const Value& affix) { return has_affix(self.text(), affix.text(), Where); });
}

template <Side Where>
Value without_affix(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.bind(Parameter{"affix"});
  if (!has_affix(self.text(), affix.text(), Where)) return self;
  const size_t size = affix.text().size();
  return self.text().substr(Where == Side::left ? size : 0, self.text().size() - size);
}

Value split_from_left(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind(Parameter{"sep", None()}, Parameter{"maxsplit", -1});
  return split(self.text(), separator, limit.integer());
}

Value split_from_right(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind(Parameter{"sep", None()}, Parameter{"maxsplit", -1});
  const auto mirrored = [](const Value& value) {
    return value.is(Type::none) ? value : get_slice(value, None(), None(), -1);
  };
  List parts = split(mirrored(self).text(), mirrored(separator), limit.integer());
  for (Value& part : parts) part = mirrored(part);
  return mirrored(parts);
}

Value lines(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return split_lines(self.text());
}

Value replace_in_self(const Value& self, const Arguments& arguments) {
  const auto [old_part, new_part, count] =
      arguments.bind(Parameter{"old"}, Parameter{"new"}, Parameter{"count", -1});
  return replace(self.text(), old_part.text(), new_part.text(), count.integer());
}

Value find(const Value& self, const Arguments& arguments) {
  const auto [part] = arguments.bind(Parameter{"sub"});
  const size_t at = find_text(self.text(), part.text());
  return at == std::string_view::npos ? -1 : length_of(self.text().substr(0, at));
}

Value count(const Value& self, const Arguments& arguments) {
  const auto [part] = arguments.bind(Parameter{"sub"});
  return int64_t{part.text().empty() ? length_of(self) + 1 : std::ssize(split(self.text(), part, -1)) - 1};
}

Value join_with_self(const Value& self, const Arguments& arguments) {
  const auto [parts] = arguments.bind(Parameter{"iterable"});
  return apply_filter("join", parts, {.positional = {self}});
}

Value format(const Value& self, const Arguments& arguments) {
  Budget::spend(self.text().size());
  std::string text;
  size_t used = 0;
  for (std::string_view rest = self.text(); !rest.empty();) {
    const size_t plain = std::min(rest.find_first_of("{}"), rest.size());
    if (plain > 0) {
      append(text, rest.substr(0, plain));
    } else if (rest.starts_with("{{") || rest.starts_with("}}")) {
      append(text, rest.substr(0, 1));
    } else if (rest.starts_with("{}") && used < arguments.positional.size()) {
      append(text, display(arguments.positional[used++]));
    } else {
      fail("the method 'format' supports only {{}} fields, each with an argument");
    }
    rest.remove_prefix(plain > 0 ? plain : 2);
  }
  return text;
}

Value get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind(Parameter{"key"}, Parameter{"default", None()});
  const Value* value = find_entry(self.entries(), key);
  return value != nullptr ? *value : fallback;
}

List values_of(const Value& mapping) {
  List values;
  for (const auto& entry : mapping.entries()) values.push_back(entry.second);
  return values;
}

Value index_in(const Value& self, const Arguments& arguments) {
  const auto [wanted] = arguments.bind(Parameter{"value"});
  const auto found = std::ranges::find(self.items(), wanted);
  if (found == self.items().end()) fail("'{}' is not in the list", display(wanted));
  return found - self.items().begin();
}

template <List (*View)(const Value&)>
Value view(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return View(self);
}

}  // namespace

List pairs_of(const Value& mapping) {
  List pairs;
  for (const auto& [key, value] : mapping.entries()) pairs.emplace_back(List{key, value}, Type::tuple);
  return pairs;
}

std::optional<Value> find_method(const Value& object, std::string_view name) {
  static const Methods of_text = {
      {"capitalize", with_case<Case::capitalized>},
      {"count", count},
      {"endswith", has_any_affix<Side::right>},
      {"find", find},
      {"format", format},
      {"join", join_with_self},
      {"lower", with_case<Case::lower>},
      {"lstrip", stripped<Side::left>},
      {"removeprefix", without_affix<Side::left>},
      {"removesuffix", without_affix<Side::right>},
      {"replace", replace_in_self},
      {"rsplit", split_from_right},
      {"rstrip", stripped<Side::right>},
      {"split", split_from_left},
      {"splitlines", lines},
      {"startswith", has_any_affix<Side::left>},
      {"strip", stripped<Side::both>},
      {"title", with_case<Case::title>},
      {"upper", with_case<Case::upper>},
  };
  static const Methods of_dict = {
      {"get", get}, {"items", view<pairs_of>}, {"keys", view<iterate>}, {"values", view<values_of>}};
  static const Methods of_sequence = {{"index", index_in}};

  if (!object.is(Type::text) && !object.is(Type::dict) && !object.is_sequence()) return std::nullopt;
  const Methods& methods = object.is(Type::text) ? of_text : object.is(Type::dict) ? of_dict : of_sequence;
  const auto entry = methods.find(name);
  if (entry == methods.end()) return std::nullopt;
  return Value::function(std::bind_front(entry->second, object), object);
}

}  // namespace shoal::jinja
