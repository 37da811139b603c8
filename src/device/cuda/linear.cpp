#include "device/cuda/linear.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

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

// One matmul. Its buffers come out of its own copy of the queue.
class Matmul {
 public:
  Matmul(const Queue& queue, const Blas& blas, DType dtype, const Projection& projection)
      : queue_(queue),
        blas_(blas),
        dtype_(dtype),
        weight_(projection.weight),
        bias_(projection.bias),
        gating_(projection.gate),
        segment_(projection.segment) {}

  void run(Tensor input, Tensor output) {
    if (queue_.is_reproducible) {
      run_exactly(input, output);
    } else if (input.cols == 0) {
      fill_rows(queue_, bias_, output);
    } else if (const MatmulVariant variant = choose_variant(input.rows);
               variant.kernel != MatmulVariant::expanded) {
      run_in_passes(variant, input, output);
      return;
    } else if (input.dtype == dtype_) {
      run_dense(input, output);
    } else {
      run_converted(input, output);
    }
    apply_gate(output);
  }

 private:
  MatmulVariant choose_variant(int64_t tokens) const {
    constexpr MatmulVariant kExpanded = {MatmulVariant::expanded};
    if (dtype_ != DType::bf16 || !weight_.dense().empty() ||
        !std::ranges::all_of(weight_.tiled(), &TiledMatrix::can_be_fused)) {
      return kExpanded;
    }
    const bool has_many = queue_.is_hopper && padded_rows_that_fit() >= kLeastPatchTokens &&
                          !queue_.choices->banned.has(FastPath::multiply_many);
    MatmulVariant variant = MatmulVariant::usual(tokens, has_many);
    if (const auto* token_class = std::ranges::lower_bound(kTokenClasses, tokens);
        token_class != kTokenClasses.end()) {
      const auto tuned = queue_.choices->matmuls.find({weight_.outputs(), weight_.inputs(), *token_class});
      if (tuned != queue_.choices->matmuls.end() && tuned->second != variant &&
          (has_many || tuned->second.kernel != MatmulVariant::many) &&
          queue_.takes(FastPath::tuned_variants)) {
        variant = tuned->second;
      }
    }
    if (variant.kernel == MatmulVariant::many && queue_.takes(FastPath::multiply_many)) return variant;
    // What replaces cuBLAS is far slower than any number of fused passes.
    if (variant == kExpanded && !queue_.choices->banned.has(FastPath::cublas)) return variant;
    if (variant.kernel == MatmulVariant::vector && queue_.takes(FastPath::multiply_vector)) return variant;
    if (!queue_.takes(FastPath::multiply_few)) return kExpanded;
    const bool has_pipelined_kernel =
        std::ranges::count(weight_.tiled(), ScaleForm::grouped, &TiledMatrix::form) == 0;
    if (variant.kernel == MatmulVariant::pipelined && has_pipelined_kernel &&
        queue_.takes(FastPath::pipelined_weights)) {
      return variant;
    }
    return {MatmulVariant::few, variant.waves};
  }

  // The fused kernels may need a padded copy of the input.
  int64_t padded_rows_that_fit() const {
    return queue_.scratch_bytes / ((weight_.inputs() + (3 * kBlockValues)) * size_of(dtype_));
  }

  void apply_gate(Tensor output) const {
    if (gating_) gate_halves(queue_, *gating_, output);
  }

  void run_in_passes(const MatmulVariant& variant, Tensor input, Tensor output) const {
    const int64_t most = variant.kernel == MatmulVariant::many
                             ? static_cast<int64_t>(std::bit_floor<uint64_t>(padded_rows_that_fit()))
                             : std::clamp<int64_t>(padded_rows_that_fit(), 1, kMaxFusedTokens);
    if (input.rows > most) {
      for (int64_t pass = 0; pass < ceil_div(input.rows, most); ++pass) {
        const Range rows = nth_run(pass, most, input.rows);
        Matmul(*this).run(input.row_range(rows), output.row_range(rows));
      }
      return;
    }
    const std::optional<Gate> fusable = fusable_gate(gating_);
    const bool fuses_gate = fusable && weight_.tiled().size() == 1 &&
                            weight_.tiled().front().has_paired_tiles && queue_.takes(FastPath::fused_gate);
    for (const TiledMatrix& matrix : weight_.tiled()) {
      Matmul(*this).run_fused(variant, matrix, input, {output, bias_, fuses_gate ? *fusable : Gate()});
    }
    if (!fuses_gate) apply_gate(output);
  }

  // Whether a row is fused must not depend on the rank's shard, so it depends on no other row.
  void run_exactly(Tensor input, Tensor output) const {
    const auto is_fused = [&](const TiledMatrix& part) {
      const bool has_whole_blocks = segment_ % kBlockValues == 0 && (segment_ == 0 || part.lead == 0);
      return dtype_ == DType::bf16 && part.can_be_fused() && has_whole_blocks &&
             queue_.takes(FastPath::multiply_few);
    };
    if (input.cols == 0) {
      multiply_exactly(queue_, {.rows = output.cols}, bias_, segment_, input, output);
      return;
    }
    if (!weight_.dense().empty() || !std::ranges::all_of(weight_.tiled(), is_fused)) {
      Matmul(*this).run_plainly(input, output);
    }
    for (const TiledMatrix& matrix : weight_.tiled()) {
      for (int64_t pass = 0; is_fused(matrix) && pass < ceil_div(input.rows, kMaxExactTokens); ++pass) {
        const Range rows = nth_run(pass, kMaxExactTokens, input.rows);
        Matmul(*this).run_fused({}, matrix, input.row_range(rows), {output.row_range(rows), bias_});
      }
    }
  }

  void run_plainly(Tensor input, Tensor output) {
    for_dense_runs(input.cols, [&](Tensor weights, Range outputs) {
      multiply_exactly(queue_, weights, bias_ == nullptr ? nullptr : bias_ + outputs.begin, segment_, input,
                       output.column_range(outputs));
    });
  }

  void run_fused(const MatmulVariant& variant, const TiledMatrix& matrix, Tensor input,
                 const Epilogue& epilogue) {
    if (variant.kernel == MatmulVariant::many) {
      multiply_many(queue_, matrix, input, epilogue);
      return;
    }
    const int64_t width = matrix.width();
    if (input.dtype != dtype_ || input.cols != width || !is_packable(input)) {
      const Tensor padded = queue_.take(input.rows, width, dtype_);
      if (input.cols != width) fill_rows(queue_, nullptr, padded);
      copy_rows(queue_, input, padded.column_range(Range{0, input.cols}.shifted(matrix.lead)));
      input = padded;
    }
    if (queue_.is_reproducible) {
      multiply_few_exactly(queue_, matrix, segment_, input, epilogue);
    } else if (variant.kernel == MatmulVariant::vector) {
      multiply_vector(queue_, matrix, input, epilogue);
    } else {
      multiply_few(queue_, variant, matrix, input, epilogue);
    }
  }

  void run_converted(Tensor input, Tensor output) {
    const int64_t length = pass_length(input.rows, input.cols * size_of(dtype_), queue_.scratch_bytes / 2);
    const Tensor buffer = queue_.take(length, input.cols, dtype_);
    for (int64_t pass = 0; pass < ceil_div(input.rows, length); ++pass) {
      const Range rows = nth_run(pass, length, input.rows);
      const Tensor converted = buffer.row_range({0, rows.size()});
      copy_rows(queue_, input.row_range(rows), converted);
      Matmul(*this).run_dense(converted, output.row_range(rows));
    }
  }

  void run_dense(Tensor input, Tensor output) {
    if (!queue_.takes(FastPath::cublas)) {
      run_plainly(input, output);
      return;
    }
    Tensor bias;
    if (bias_ != nullptr && is_packable(input) && queue_.takes(FastPath::fused_bias)) {
      bias = queue_.take(1, output.cols, output.dtype);
      fill_rows(queue_, bias_, bias);
    }
    for_dense_runs(input.cols, [&](Tensor weights, Range outputs) {
      const Tensor part = output.column_range(outputs);
      if (!bias.empty() && is_packable(weights) && is_packable(part) &&
          blas_.multiply_with_bias(weights, input, bias.column_range(outputs), part)) {
        return;
      }
      if (bias_ != nullptr) fill_rows(queue_, bias_ + outputs.begin, part);
      blas_.multiply(weights, input, part, /*adds=*/bias_ != nullptr);
    });
  }

  // Calls multiply(weights, their outputs), with plain values in `dtype_`.
  template <typename Multiply>
  void for_dense_runs(int64_t inputs, const Multiply& multiply) {
    const std::vector<DenseRows>& dense = weight_.dense();
    if (weight_.tiled().empty() && dense.size() == 1 && dense.front().values.dtype == dtype_) {
      multiply(dense.front().values, dense.front().outputs());
      return;
    }
    const int64_t length = pass_length(weight_.outputs(), inputs * size_of(dtype_), queue_.scratch_bytes);
    const Tensor buffer = queue_.take(length, inputs, dtype_);
    for (int64_t pass = 0; pass < ceil_div(weight_.outputs(), length); ++pass) {
      const Range outputs = nth_run(pass, length, weight_.outputs());
      const Tensor expanded = buffer.row_range({0, outputs.size()});
      expand(outputs, expanded);
      multiply(expanded, outputs);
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
  std::optional<Gating> gating_;
  int64_t segment_;
};

}  // namespace

std::optional<Gate> fusable_gate(const std::optional<Gating>& gating) {
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691216F;
  if (!gating) return std::nullopt;
  const auto [activation, clamp] = *gating;
  if (activation == Activation::silu) return Gate{1, 0, clamp};
  if (activation == Activation::quick_gelu) return Gate{1.702F, 0, clamp};
  if (activation == Activation::gelu_tanh) {
    return Gate{kTwiceRootOfTwoOverPi, kTwiceRootOfTwoOverPi * 0.044715F, clamp};
  }
  return std::nullopt;
}

void gate_halves(const Queue& queue, const Gating& gating, Tensor both) {
  gate(queue, gating, both.column_range({both.cols / 2, both.cols}), both.column_range({0, both.cols / 2}));
}

void run_linear(const Queue& queue, const Blas& blas, DType dtype, const Projection& projection, Tensor input,
                Tensor output) {
  expect(projection.segment == 0 || queue.is_reproducible,
         "exact matrix multiplications only from a reproducible device");
  if (!output.empty()) Matmul(queue, blas, dtype, projection).run(input, output);
}

}  // namespace shoal::cuda
