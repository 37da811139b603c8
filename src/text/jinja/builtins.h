#pragma once

#include <deque>
#include <optional>
#include <string_view>

#include "text/jinja/value.h"

// What a template can call: filters.cpp, predicates.cpp, methods.cpp and globals.cpp.
namespace shoal::jinja {

// `subject | name(arguments)`
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);
// The filter that only tasks have.
Value regex_replace(const Value& subject, const Arguments& arguments);
// `subject is name(arguments)`
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);
// `object.name`, bound to the object.
std::optional<Value> find_method(const Value& object, std::string_view name);
// `namespace()` keeps what it makes in `namespaces`.
Variables global_functions(std::deque<Variables>& namespaces);

// A mapping's entries as (key, value) tuples.
List pairs_of(const Value& mapping);

}  // namespace shoal::jinja
