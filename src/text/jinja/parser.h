#pragma once

#include <string_view>

#include "text/jinja/dialect.h"
#include "text/jinja/syntax.h"

namespace shoal::jinja {

// Needs valid UTF-8. Errors start with `origin` and the line.
Block parse(std::string_view source, std::string_view origin, Dialect dialect);

}  // namespace shoal::jinja
