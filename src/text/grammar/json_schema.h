#pragma once

#include <set>
#include <string>

#include "base/json.h"
#include "text/grammar/plain_regex.h"

namespace shoal {

// XGrammar silently ignores many keywords, and any beside $ref, anyOf or enum. This gives a schema that it
// enforces in full, and that allows nothing which the given one forbids. Where there is none, it throws an
// InputError that names the keyword and its place.
OrderedJson narrowed(const OrderedJson& schema, RegexPlace strings);

// The JSON types that a part of `root` allows. A whole number is both an integer and a number.
std::set<std::string> types_allowed_by(const OrderedJson& part, const OrderedJson& root);
std::string type_of(const OrderedJson& value);

}  // namespace shoal
