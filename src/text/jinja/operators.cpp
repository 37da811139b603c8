#include "text/jinja/operators.h"

#include <cmath>
#include <limits>
#include <list>
#include <optional>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace shoal::jinja {
namespace {

[[noreturn]] void reject_operands(std::string_view symbol, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("'{}' is not supported between {} and {}", symbol, left.describe(), right.describe());
}

// Empty on overflow, where Python would go on to larger integers.
std::optional<int64_t> integer_arithmetic(std::string_view symbol, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (symbol == "**") {
    Budget::spend_steps(b);
    for (; b > 0 && !overflows; --b) overflows = __builtin_mul_overflow(result, a, &result);
  } else {
    if (a == std::numeric_limits<int64_t>::min() && b == -1) return std::nullopt;
    // Python rounds a quotient down, and C++ towards zero.
    const int64_t correction = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    result = symbol == "//" ? a / b - correction : a % b + correction * b;
  }
  return overflows ? std::nullopt : std::optional(result);
}

double real_arithmetic(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "**") return std::pow(a, b);
  const double remainder = std::fmod(a, b);
  const bool rounds_down = remainder != 0 && (remainder < 0) != (b < 0);
  if (symbol == "%") return rounds_down ? remainder + b : std::copysign(remainder, b);
  return std::copysign(std::round((a - remainder) / b) - (rounds_down ? 1 : 0), a / b);
}

Value number_arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if ((symbol == "/" || symbol == "//" || symbol == "%") && right.number() == 0) fail("division by zero");
  if (!left.is_whole() || !right.is_whole() || symbol == "/" || (symbol == "**" && right.integer() < 0)) {
    return real_arithmetic(symbol, left.number(), right.number());
  }
  if (const auto result = integer_arithmetic(symbol, left.integer(), right.integer())) return *result;
  fail("integers beyond 64 bits are not supported");
}

void append_items(List& items, const List& more) {
  Budget::spend_steps(more.size());
  items.insert(items.end(), more.begin(), more.end());
}

Value repeat(const Value& value, int64_t count) {
  Budget::spend_steps(std::max<int64_t>(count, 0));
  if (value.is(Type::text)) {
    std::string text;
    for (; count > 0; --count) append(text, value.text());
    return text;
  }
  List items;
  for (; count > 0; --count) append_items(items, value.items());
  return {std::move(items), value.type()};
}

bool is_less(const Value& left, const Value& right) {
  Budget::spend_steps();
  if (left.is_whole() && right.is_whole()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.number() < right.number();
  if (left.is(Type::text) && right.is(Type::text)) {
    Budget::spend(std::min(left.text().size(), right.text().size()));
    return left.text() < right.text();  // UTF-8 sorts as its code points do
  }
  if (!left.is_sequence() || left.type() != right.type()) reject_operands("<", left, right);
  const auto [a, b] = std::ranges::mismatch(left.items(), right.items());
  return b != right.items().end() && (a == left.items().end() || is_less(*a, *b));
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Type::text)) return find_text(container.text(), item.text()) != std::string_view::npos;
  if (container.is(Type::dict) && (item.is(Type::list) || item.is(Type::dict))) {
    fail("{} cannot be a key", item.describe());
  }
  const List items = iterate(container);
  return std::ranges::find(items, item) != items.end();
}

std::optional<Value> find_item(const Value& object, const Value& key) {
  const auto position = [&](int64_t size) {
    return key.integer() < 0 ? key.integer() + size : key.integer();
  };
  if (object.is(Type::dict)) {
    if (const Value* value = find_entry(object.entries(), key)) return *value;
  } else if (object.is(Type::name_space) && key.is(Type::text)) {
    const auto entry = object.name_space().find(key.text());
    if (entry != object.name_space().end()) return entry->second;
  } else if (object.is_sequence() && key.is_whole()) {
    const int64_t index = position(std::ssize(object.items()));
    if (index >= 0 && index < std::ssize(object.items())) return object.items()[index];
  } else if (object.is(Type::text) && key.is_whole()) {
    const std::u32string text = to_code_points(object.text());
    const int64_t index = position(std::ssize(text));
    if (index >= 0 && index < std::ssize(text)) return to_utf8(text.substr(index, 1));
  }
  return std::nullopt;
}

template <typename Sequence>
Sequence slice_of(const Sequence& whole, const Value& start, const Value& stop, int64_t step) {
  const int64_t size = std::ssize(whole);
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto position = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Type::none)) return fallback;
    return std::clamp(bound.integer() < 0 ? bound.integer() + size : bound.integer(), low, high);
  };
  const int64_t end = position(stop, step > 0 ? high : low);
  step = std::clamp(step, -size - 1, size + 1);  // so that adding it cannot overflow
  Sequence part;
  for (int64_t i = position(start, step > 0 ? low : high); step > 0 ? i < end : i > end; i += step) {
    part.push_back(whole[i]);
  }
  return part;
}

}  // namespace

Value apply_arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  const auto is_repeatable = [](const Value& value) { return value.is(Type::text) || value.is_sequence(); };
  if (symbol == "~") return display(left) + display(right);
  if (left.is_number() && right.is_number()) return number_arithmetic(symbol, left, right);
  if (symbol == "+" && left.type() == right.type() && is_repeatable(left)) {
    if (left.is(Type::text)) return left.text() + right.text();
    List items = left.items();
    append_items(items, right.items());
    return {std::move(items), left.type()};
  }
  if (symbol == "*" && is_repeatable(left) && right.is_whole()) return repeat(left, right.integer());
  if (symbol == "*" && left.is_whole() && is_repeatable(right)) return repeat(right, left.integer());
  reject_operands(symbol, left, right);
}

bool apply_comparison(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return left == right;
  if (symbol == "!=") return left != right;
  if (symbol == "in") return contains(right, left);
  if (symbol == "not in") return !contains(right, left);
  const bool strictly = symbol.starts_with('<') ? is_less(left, right) : is_less(right, left);
  return strictly || (symbol.ends_with('=') && left == right);
}

Dict sort_by_key(const Dict& entries, bool descending) {
  // A list's merge sort is stable, and stays in bounds even if a NaN spoils the order.
  std::list<Dict::value_type> sorted(entries.begin(), entries.end());
  sorted.sort([&](const auto& a, const auto& b) {
    return descending ? is_less(b.first, a.first) : is_less(a.first, b.first);
  });
  return {sorted.begin(), sorted.end()};
}

bool is_iterable(const Value& value) {
  return !value.is_defined() || value.is_sequence() || value.is(Type::generator) || value.is(Type::text) ||
         value.is(Type::dict);
}

List iterate(const Value& value) {
  if (!is_iterable(value)) fail("cannot iterate over {}", value.describe());
  List items;
  if (value.is(Type::text)) {
    for (const char32_t c : to_code_points(value.text())) items.emplace_back(to_utf8({&c, 1}));
  } else if (value.is(Type::dict)) {
    Budget::spend_steps(value.entries().size());
    for (const auto& entry : value.entries()) items.push_back(entry.first);
  } else if (value.is_defined()) {
    append_items(items, value.items());
  }
  return items;
}

int64_t length_of(const Value& value) {
  if (!value.is_defined()) return 0;
  if (value.is(Type::text)) return std::ssize(to_code_points(value.text()));
  if (value.is(Type::dict)) return std::ssize(value.entries());
  if (!value.is_sequence()) fail("{} has no length", value.describe());
  return std::ssize(value.items());
}

Value get_attribute(const Value& object, const Value& name) {
  if (auto method = find_method(object, name.text())) return *method;
  return get_item(object, name);
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (auto item = find_item(object, key)) return *item;
  if (auto method = key.is(Type::text) ? find_method(object, key.text()) : std::nullopt) return *method;
  return Value::undefined(display(key));
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is(Type::none) ? 1 : step.integer();
  if (stride == 0) fail("a slice's step cannot be zero");
  if (object.is(Type::text)) return to_utf8(slice_of(to_code_points(object.text()), start, stop, stride));
  object.require_defined();
  if (!object.is_sequence()) fail("cannot slice {}", object.describe());
  return {slice_of(object.items(), start, stop, stride), object.type()};
}

}  // namespace shoal::jinja
