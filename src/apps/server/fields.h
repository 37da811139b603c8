#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "base/json.h"

namespace shoal::server {

using FieldNames = std::span<const std::string_view>;

// Parses a request's body, within limits.
JsonObject parse_body(std::string_view body);

// Throws a BadKey for a field that is not among the `honoured`, unless it is known to leave the answer as it
// is.
void refuse_other_fields(const JsonObject& object, std::initializer_list<FieldNames> honoured);
void refuse_other_fields(const JsonObject& object, std::initializer_list<std::string_view> honoured);

}  // namespace shoal::server
