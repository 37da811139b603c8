#pragma once

#include <cstddef>
#include <cstdint>

#include "base/memory.h"
#include "weights/safetensors.h"

namespace shoal {

// Equally spaced runs of a flattened tensor, in any unit. The last may pass the tensor's end.
struct Window {
  int64_t first = 0;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t width = 0;

  Window times(int64_t factor) const { return {first * factor, stride * factor, rows, width * factor}; }
  Window over(int64_t divisor) const { return {first / divisor, stride / divisor, rows, width / divisor}; }
  Window row_range(Range range) const {
    return {first + (range.begin * stride), stride, range.size(), width};
  }
  int64_t end() const { return first + ((rows - 1) * stride) + width; }
};

// Copies a window of bytes, run after run, with zeros for what lies past the tensor's end.
void copy_window(const StoredTensor& tensor, const Window& bytes, std::byte* destination);

// A window of elements: mapped in place if it is one large aligned run, else copied. A mapping of a strided
// window would hold nearly every page of the tensor.
Memory read_window(const StoredTensor& tensor, const Window& elements, int64_t element_bytes);

}  // namespace shoal
