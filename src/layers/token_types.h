#pragma once

#include <cstdint>
#include <vector>

#include "layers/workspace.h"

namespace shoal {

// A step's rows, sorted into text and vision tokens. The lists are on the device, and absent if all are text.
struct TokenTypes {
  // `vision_rows` are ascending.
  static TokenTypes upload(int64_t rows, const std::vector<int32_t>& vision_rows, Workspace::Frame& frame);

  int64_t vision_count = 0;
  const int32_t* order = nullptr;   // the text rows, and then the vision rows
  const int32_t* places = nullptr;  // of each row in that order
};

}  // namespace shoal
