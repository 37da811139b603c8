#include "device/cuda/linear.h"

#include <algorithm>

#include "core/error.h"

namespace shoal::cuda {
namespace {

// The most of `count` things of `bytes` each that go in `room`, evened out over the passes that this takes.
int64_t pass_length(int64_t count, int64_t bytes, int64_t room) {
  constexpr int64_t kPreferredMultiple = 256;  // cuBLAS's largest tile
  int64_t most = room / bytes;
  if (most > kPreferredMultiple) most -= most % kPreferredMultiple;
  expect(most > 0, "a row that fits the scratch memory");
  return std::min({round_up(ceil_div(count, ceil_div(count, most)), kPreferredMultiple), most, count});
}

// One product. Its buffers come out of its own copy of the queue.
class Product {
 public:
  Product(const Queue& queue, const Blas& blas, DType dtype, const CudaWeight& weight, const float* bias)
      : queue_(queue), blas_(blas), dtype_(dtype), weight_(weight), bias_(bias) {}

  void run(Tensor input, Tensor output) {
    if (input.cols == 0) {
      fill_rows(queue_, bias_, output);
    } else if (can_fuse(input.rows)) {
      for (const TiledMatrix& matrix : weight_.tiled()) Product(*this).run_fused(matrix, input, output);
    } else if (input.dtype == dtype_) {
      run_dense(input, output);
    } else {
      run_converted(input, output);
    }
  }

 private:
  bool can_fuse(int64_t tokens) const {
    return dtype_ == DType::bf16 && tokens <= kMaxFusedTokens && weight_.dense().empty() &&
           std::ranges::all_of(weight_.tiled(),
                               [](const TiledMatrix& part) { return part.scales_per_block == 1; });
  }

  void run_fused(const TiledMatrix& matrix, Tensor input, Tensor output) {
    const int64_t width = matrix.blocks * kBlockValues;
    if (input.dtype != dtype_ || input.cols != width || !is_packable(input)) {
      const Tensor padded = queue_.take(input.rows, width, dtype_);
      if (input.cols != width) fill_rows(queue_, nullptr, padded);
      copy_rows(queue_, input, padded.column_range(Range{0, input.cols}.shifted(matrix.lead)));
      input = padded;
    }
    if (input.rows == 1) {
      multiply_vector(queue_, matrix, bias_, input, output);
    } else {
      multiply_few(queue_, matrix, bias_, input, output);
    }
  }

  void run_converted(Tensor input, Tensor output) {
    const int64_t length = pass_length(input.rows, input.cols * size_of(dtype_), queue_.scratch_bytes / 2);
    const Tensor buffer = queue_.take(length, input.cols, dtype_);
    for (int64_t pass = 0; pass < ceil_div(input.rows, length); ++pass) {
      const Range rows = nth_run(pass, length, input.rows);
      const Tensor converted = buffer.row_range({0, rows.size()});
      copy_rows(queue_, input.row_range(rows), converted);
      Product(*this).run_dense(converted, output.row_range(rows));
    }
  }

  void run_dense(Tensor input, Tensor output) {
    const bool has_bias = bias_ != nullptr;
    if (has_bias) fill_rows(queue_, bias_, output);
    const std::vector<DenseRows>& dense = weight_.dense();
    if (weight_.tiled().empty() && dense.size() == 1 && dense.front().values.dtype == dtype_) {
      blas_.multiply(dense.front().values, input, output, has_bias);
      return;
    }
    const int64_t length = pass_length(output.cols, input.cols * size_of(dtype_), queue_.scratch_bytes);
    const Tensor buffer = queue_.take(length, input.cols, dtype_);
    for (int64_t pass = 0; pass < ceil_div(output.cols, length); ++pass) {
      const Range outputs = nth_run(pass, length, output.cols);
      const Tensor expanded = buffer.row_range({0, outputs.size()});
      expand(outputs, expanded);
      blas_.multiply(expanded, input, output.column_range(outputs), has_bias);
    }
  }

  void expand(Range outputs, Tensor expanded) const {
    for (const TiledMatrix& matrix : weight_.tiled()) expand_tiles(queue_, matrix, outputs.begin, expanded);
    for (const DenseRows& part : weight_.dense()) {
      const Range common = {std::max(outputs.begin, part.outputs().begin),
                            std::min(outputs.end, part.outputs().end)};
      if (common.empty()) continue;
      copy_rows(queue_, part.values.row_range(common.shifted(-part.first_output)),
                expanded.row_range(common.shifted(-outputs.begin)));
    }
  }

  Queue queue_;
  const Blas& blas_;
  DType dtype_;
  const CudaWeight& weight_;
  const float* bias_;
};

}  // namespace

void linear(const Queue& queue, const Blas& blas, DType dtype, const CudaWeight& weight, const float* bias,
            Tensor input, Tensor output) {
  if (!output.empty()) Product(queue, blas, dtype, weight, bias).run(input, output);
}

}  // namespace shoal::cuda
