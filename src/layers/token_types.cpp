#include "layers/token_types.h"

#include <algorithm>
#include <array>

namespace shoal {

Routing Routing::upload(const std::vector<uint8_t>& uses_image_expert, Workspace::Frame& frame) {
  const int64_t rows = std::ssize(uses_image_expert);
  const int64_t usual_rows = std::ranges::count(uses_image_expert, 0);
  if (usual_rows == rows) return {};
  std::vector<int32_t> lists(2 * rows);
  std::array<int64_t, 2> next_place = {0, usual_rows};
  for (int32_t row = 0; row < rows; ++row) {
    const int64_t place = next_place.at(uses_image_expert[row])++;
    lists[place] = row;
    lists[rows + row] = static_cast<int32_t>(place);
  }
  const int32_t* copy = frame.upload(lists);
  return {rows - usual_rows, copy, copy + rows};
}

}  // namespace shoal
