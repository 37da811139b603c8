#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/json_dumps.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/regex.h"

namespace shoal::jinja {
namespace {

template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Budget::spend(text.size());
  text = strip(text, Side::both);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::optional<double> as_real(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.number();
  return value.is(Type::text) ? parse_number<double>(value.text()) : std::nullopt;
}

Value to_float(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.bind(Parameter{"default", 0.0});
  const std::optional<double> real = as_real(subject);
  return real ? *real : fallback;
}

Value to_int(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.bind(Parameter{"default", 0});
  if (subject.is_whole()) return subject.integer();
  if (const auto exact = subject.is(Type::text) ? parse_number<int64_t>(subject.text()) : std::nullopt) {
    return *exact;
  }
  const std::optional<double> real = as_real(subject);
  if (!real || !std::isfinite(*real)) return fallback;
  if (std::abs(*real) >= 0x1p63) fail("integers beyond 64 bits are not supported");
  return static_cast<int64_t>(*real);
}

Value or_default(const Value& subject, const Arguments& arguments) {
  const auto [fallback, if_false] =
      arguments.bind(Parameter{"default_value", ""}, Parameter{"boolean", false});
  return (if_false.is_true() ? subject.is_true() : subject.is_defined()) ? subject : fallback;
}

// A string, or a number of spaces.
std::string indentation(const Value& width) {
  return (width.is(Type::text) ? width : apply_arithmetic("*", " ", width.integer())).text();
}

Value indent(const Value& subject, const Arguments& arguments) {
  const auto [width, first, blank] =
      arguments.bind(Parameter{"width", 4}, Parameter{"first", false}, Parameter{"blank", false});
  const std::string prefix = indentation(width);
  const List lines = split_lines(subject.text() + '\n');
  std::string text;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) append(text, "\n");
    if (is_first ? first.is_true() : blank.is_true() || line.is_true()) append(text, prefix);
    append(text, line.text());
  }
  return text;
}

Value replace_text(const Value& subject, const Arguments& arguments) {
  const auto [old_part, new_part, count] =
      arguments.bind(Parameter{"old"}, Parameter{"new"}, Parameter{"count", -1});
  return replace(display(subject), display(old_part), display(new_part), count.integer());
}

// Unlike str.title(), starts a word only after white space, a hyphen or an opening bracket.
Value title(const Value& subject) {
  std::string text;
  bool starts_word = true;
  for (const Value& character : iterate(display(subject))) {
    append(text, change_case(character.text(), starts_word ? Case::upper : Case::lower));
    starts_word = strip(strip(character.text(), Side::left), Side::left, "-({[<").empty();
  }
  return text;
}

Value trim(const Value& subject, const Arguments& arguments) {
  const auto [characters] = arguments.bind(Parameter{"chars", None()});
  return strip(display(subject), Side::both, characters);
}

// With the parameters that transformers gives it, which are not Jinja's.
Value json(const Value& subject, const Arguments& arguments) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      arguments.bind(Parameter{"ensure_ascii", false}, Parameter{"indent", None()},
                     Parameter{"separators", None()}, Parameter{"sort_keys", false});
  JsonStyle style = {.ensure_ascii = ensure_ascii.is_true(), .sort_keys = sort_keys.is_true()};
  if (!width.is(Type::none)) {
    style.indent = indentation(width);
    style.item_separator = ',';
  }
  if (!separators.is(Type::none)) {
    style.item_separator = get_item(separators, 0).text();
    style.key_separator = get_item(separators, 1).text();
  }
  return to_json(subject, style);
}

// Follows a path such as "function.name" or "parts.0". None is the item itself.
Value attribute_of(Value item, const Value& path) {
  if (path.is(Type::none)) return item;
  if (!path.is(Type::text)) return get_item(item, path);
  for (const Value& part : split(path.text(), ".", -1)) {
    const auto index = parse_number<int64_t>(part.text());
    item = get_item(item, index ? *index : part);
  }
  return item;
}

// Pairs each item with the key that it is compared by, in front.
Dict with_keys(const List& items, const Value& path, const Value& case_sensitive) {
  Dict keyed;
  for (const Value& item : items) {
    const Value key = attribute_of(item, path);
    keyed.emplace_back(
        key.is(Type::text) && !case_sensitive.is_true() ? change_case(key.text(), Case::lower) : key, item);
  }
  return keyed;
}

List sorted(const Dict& keyed, bool descending) {
  List items;
  for (const auto& entry : sort_by_key(keyed, descending)) items.push_back(entry.second);
  return items;
}

Value sort(const Value& subject, const Arguments& arguments) {
  const auto [descending, case_sensitive, path] = arguments.bind(
      Parameter{"reverse", false}, Parameter{"case_sensitive", false}, Parameter{"attribute", None()});
  return sorted(with_keys(iterate(subject), path, case_sensitive), descending.is_true());
}

Value dictsort(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, by, descending] =
      arguments.bind(Parameter{"case_sensitive", false}, Parameter{"by", "key"}, Parameter{"reverse", false});
  return sorted(with_keys(pairs_of(subject), by == "key" ? 0 : 1, case_sensitive), descending.is_true());
}

template <bool Largest>
Value extreme(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] =
      arguments.bind(Parameter{"case_sensitive", false}, Parameter{"attribute", None()});
  return get_item(sorted(with_keys(iterate(subject), path, case_sensitive), Largest), 0);
}

Value unique(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] =
      arguments.bind(Parameter{"case_sensitive", false}, Parameter{"attribute", None()});
  List seen;
  List items;
  for (const auto& [key, item] : with_keys(iterate(subject), path, case_sensitive)) {
    if (std::ranges::find(seen, key) != seen.end()) continue;
    seen.push_back(key);
    items.push_back(item);
  }
  return {std::move(items), Type::generator};
}

Value join(const Value& subject, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind(Parameter{"d", ""}, Parameter{"attribute", None()});
  const List items = iterate(subject);
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) append(text, display(separator));
    append(text, display(attribute_of(item, path)));
  }
  return text;
}

Value sum(const Value& subject, const Arguments& arguments) {
  auto [path, total] = arguments.bind(Parameter{"attribute", None()}, Parameter{"start", 0});
  for (const Value& item : iterate(subject)) total = apply_arithmetic("+", total, attribute_of(item, path));
  return total;
}

Value reverse(const Value& subject) {
  if (subject.is(Type::text)) return get_slice(subject, None(), None(), -1);
  List items = iterate(subject);
  std::ranges::reverse(items);
  return {std::move(items), subject.is(Type::generator) ? Type::list : Type::generator};
}

Value take_first(Arguments& arguments) {
  if (arguments.positional.empty()) fail("the filter needs an argument");
  Value first = arguments.positional.front();
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

Value map(const Value& subject, const Arguments& arguments) {
  List items = subject.is_true() ? iterate(subject) : List();
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind(Parameter{"attribute"}, Parameter{"default", None()});
    for (Value& item : items) {
      item = attribute_of(item, path);
      if (!item.is_defined() && !fallback.is(Type::none)) item = fallback;
    }
  } else {
    Arguments rest = arguments;
    const Value filter = take_first(rest);
    for (Value& item : items) item = apply_filter(filter.text(), item, rest);
  }
  return {std::move(items), Type::generator};
}

// select, reject, selectattr and rejectattr
template <bool Wanted, bool ByAttribute>
Value keep(const Value& subject, const Arguments& arguments) {
  Arguments rest = arguments;
  const Value path = ByAttribute ? take_first(rest) : None();
  const Value test = rest.positional.empty() ? None() : take_first(rest);
  List items = subject.is_true() ? iterate(subject) : List();
  std::erase_if(items, [&](const Value& item) {
    const Value tested = attribute_of(item, path);
    return (test.is(Type::none) ? tested.is_true() : apply_test(test.text(), tested, rest)) != Wanted;
  });
  return {std::move(items), Type::generator};
}

template <Case Style>
Value with_case(const Value& subject) {
  return change_case(display(subject), Style);
}

}  // namespace

Value regex_replace(const Value& subject, const Arguments& arguments) {
  const auto [pattern, replacement] = arguments.bind(Parameter{"pattern"}, Parameter{"repl"});
  return Regex(pattern.text()).substitute(subject.text(), replacement.text());
}

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string_view, Value (*)(const Value&)> plain = {
      {"abs", [](const Value& v) { return v.number() < 0 ? apply_arithmetic("-", 0, v) : v; }},
      {"capitalize", with_case<Case::capitalized>},
      {"count", [](const Value& v) { return Value(length_of(v)); }},
      {"first", [](const Value& v) { return get_item(iterate(v), 0); }},
      {"items", [](const Value& v) { return Value(v.is_defined() ? pairs_of(v) : List(), Type::generator); }},
      {"last", [](const Value& v) { return get_item(iterate(v), -1); }},
      {"length", [](const Value& v) { return Value(length_of(v)); }},
      {"list", [](const Value& v) { return Value(iterate(v)); }},
      {"lower", with_case<Case::lower>},
      {"reverse", reverse},
      {"safe", [](const Value& v) { return Value(display(v)); }},
      {"string", [](const Value& v) { return Value(display(v)); }},
      {"title", title},
      {"upper", with_case<Case::upper>},
  };
  static const std::map<std::string_view, Value (*)(const Value&, const Arguments&)> with_arguments = {
      {"d", or_default},
      {"default", or_default},
      {"dictsort", dictsort},
      {"float", to_float},
      {"indent", indent},
      {"int", to_int},
      {"join", join},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", keep<false, false>},
      {"rejectattr", keep<false, true>},
      {"replace", replace_text},
      {"select", keep<true, false>},
      {"selectattr", keep<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"tojson", json},
      {"trim", trim},
      {"unique", unique},
  };
  if (const auto filter = with_arguments.find(name); filter != with_arguments.end()) {
    return filter->second(subject, arguments);
  }
  const auto filter = plain.find(name);
  if (filter == plain.end()) fail("the filter '{}' is not supported", name);
  arguments.bind();
  return filter->second(subject);
}

}  // namespace shoal::jinja
