#include "layers/workspace.h"

#include "base/error.h"

namespace shoal {

Workspace Workspace::for_dry_run(Device& device) { return {device, kUnlimited}; }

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
  const int64_t start = workspace_.used_;
  expect(start + bytes <= workspace_.memory_.size(), "a step within the planned workspace");
  workspace_.used_ = round_up(start + bytes, kAlignment);
  workspace_.peak_ = std::max(workspace_.peak_, workspace_.used_);
  workspace_.widest_ = std::max(workspace_.widest_, bytes);
  return workspace_.memory_.data() + start;
}

}  // namespace shoal
