#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "text/jinja/value.h"

namespace shoal::jinja {

// Writes `text` in quotes. `specials` are escaped with the matching one of `letters`, and the rest by
// `write`.
std::string quote(std::string_view text, char mark, std::u32string_view specials, std::string_view letters,
                  const std::function<void(std::string&, uint32_t)>& write);

// Python's str(). An undefined value gives nothing.
std::string display(const Value& value);

}  // namespace shoal::jinja
