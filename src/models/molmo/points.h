#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "shoal/request.h"

namespace shoal::molmo {

// Reads <point x="48.1" y="66.9" ...> and <points x1="..." y1="..." x2=...>, which are percentages of the
// original image. As upstream, it takes any x="..." followed by y="...", and drops pairs beyond 100.
std::vector<Point> parse_points(std::string_view completion, int64_t width, int64_t height);

}  // namespace shoal::molmo
