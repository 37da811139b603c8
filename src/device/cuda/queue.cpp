#include "device/cuda/queue.h"

#include <algorithm>

#include "base/error.h"
#include "device/cuda/runtime.h"

namespace shoal::cuda {

Tensor Queue::take(int64_t rows, int64_t cols, DType dtype) {
  const Tensor buffer = {scratch, rows, cols, cols, dtype};
  const int64_t bytes = rows * cols * size_of(dtype);
  expect(bytes <= scratch_bytes, "a buffer within the scratch memory");
  const int64_t taken = std::min(round_up(bytes, kAlignment), scratch_bytes);
  scratch += taken;
  scratch_bytes -= taken;
  return buffer;
}

bool Queue::takes(FastPath path) const {
  if (choices->banned.has(path)) return false;
  used_paths->set(path);
  return true;
}

void check_launch(cudaError_t status) { check(status); }

}  // namespace shoal::cuda
