#pragma once

#include <string>
#include <string_view>

#include "text/jinja/dialect.h"
#include "text/jinja/syntax.h"

namespace shoal::jinja {

// Runs a template under the caller's Budget. Errors start with `origin` and the line.
std::string render(const Block& program, Variables variables, std::string_view origin, Dialect dialect);

}  // namespace shoal::jinja
