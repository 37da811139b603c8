#pragma once

#include <string_view>

#include "base/json.h"

namespace shoal {

// Reads a list as Python or JSON writes it, with strings, numbers, lists, tuples and dictionaries inside.
// Commas may be missing, as NumPy prints arrays. Null if the text is anything else.
Json parse_python_list(std::string_view text);

}  // namespace shoal
