#include "layers/token_types.h"

namespace shoal {

TokenTypes TokenTypes::upload(int64_t rows, const std::vector<int32_t>& vision_rows,
                              Workspace::Frame& frame) {
  if (vision_rows.empty()) return {};
  const int64_t text_count = rows - std::ssize(vision_rows);
  std::vector<int32_t> lists(2 * rows);
  int64_t seen = 0;  // of the vision rows
  for (int32_t row = 0; row < rows; ++row) {
    const bool is_vision = seen < std::ssize(vision_rows) && vision_rows[seen] == row;
    const int64_t place = is_vision ? text_count + seen++ : row - seen;
    lists[place] = row;
    lists[rows + row] = static_cast<int32_t>(place);
  }
  const int32_t* copy = frame.upload(lists);
  return {seen, copy, copy + rows};
}

}  // namespace shoal
