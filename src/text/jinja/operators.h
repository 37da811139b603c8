#pragma once

#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

namespace shoal::jinja {

// + - * / // % ** ~
Value apply_arithmetic(std::string_view symbol, const Value& left, const Value& right);
// == != < <= > >= in, and "not in"
bool apply_comparison(std::string_view symbol, const Value& left, const Value& right);
// Stable, and the keys may repeat.
Dict sort_by_key(const Dict& entries, bool descending = false);

bool is_iterable(const Value& value);
// What a `for` loop visits: items, keys or characters.
List iterate(const Value& value);
int64_t length_of(const Value& value);

// `object.name` prefers a method to an entry, and `object[key]` the reverse. Undefined if there is neither.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);
// A bound that is left out is none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace shoal::jinja
