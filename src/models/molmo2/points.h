#pragma once

#include <vector>

#include "shoal/request.h"

namespace shoal::molmo2 {

struct ImageSize {
  int64_t width = 0;
  int64_t height = 0;
};

// Reads <points coords="1 1 098 629 2 162 629;2 3 142 418">: for each image its number from 1, and for each
// point a running number, x and y in thousandths. As upstream, it drops points beyond an image.
void add_points_of_text(const std::vector<ImageSize>& images, Result& result);

}  // namespace shoal::molmo2
