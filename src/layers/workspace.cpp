#include "layers/workspace.h"

#include "base/error.h"

namespace shoal {

Tensor Workspace::Frame::tensor(int64_t rows, int64_t cols, DType dtype) {
  return {take(rows * cols * size_of(dtype)), rows, cols, cols, dtype};
}

Tensor Workspace::Frame::gather(Tensor source, const int32_t* rows, int64_t count) {
  const Tensor gathered = tensor(count, source.cols, source.dtype);
  workspace_.device_.zero(gathered);
  workspace_.device_.add_rows(source, rows, 1, gathered);
  return gathered;
}

void* Workspace::Frame::take(int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  const int64_t start = workspace_.used_;
  expect(start + bytes <= workspace_.memory_.size(), "a step within the planned workspace");
  workspace_.used_ = round_up(start + bytes, kAlignment);
  return workspace_.memory_.data() + start;
}

}  // namespace shoal
