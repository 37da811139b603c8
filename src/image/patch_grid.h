#pragma once

#include <cstdint>

namespace shoal {

// The order of an image's patches: squares of `merge` x `merge` row by row, and within each row by row.
struct PatchGrid {
  struct Place {
    int64_t row = 0;
    int64_t column = 0;
  };

  int64_t rows = 0;
  int64_t columns = 0;
  int64_t merge = 1;

  int64_t count() const { return rows * columns; }
  PatchGrid merged() const { return {rows / merge, columns / merge}; }
  Place place_of(int64_t index) const {
    const int64_t square = index / (merge * merge);
    const int64_t within = index % (merge * merge);
    return {(square / (columns / merge) * merge) + (within / merge),
            (square % (columns / merge) * merge) + (within % merge)};
  }
};

}  // namespace shoal
