#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "device/exact_sum.h"
#include "device/matrix.h"
#include "device/operands.h"

// The CPU's inner loops. Each runs on one thread; the files beside this one cut work into tiles for them.

namespace shoal::cpu {

// A 4-bit format's codebook as the nearest integers: level = integer * step.
struct ByteCodebook {
  static ByteCodebook nearest_to(const Codebook& codebook);

  std::array<int8_t, 16> integers = {};
  float step = 0;
};

// output = input * transpose(piece) + bias, for the piece's outputs.
struct Matmul {
  const MatrixPiece* piece = nullptr;
  const ByteCodebook* byte_codebook = nullptr;
  const float* bias = nullptr;
  Tensor input;                 // [tokens, piece->width]: already padded
  std::byte* packed = nullptr;  // the input as the kernel wants it
  Tensor output;
  // If positive, the output is float64, and each run of so many of the `input_count` inputs is summed on its
  // own.
  int64_t segment_size = 0;
  int64_t segment_count = 1;
  int64_t input_count = 0;

  bool is_exact() const { return segment_size > 0; }
  // In stored columns. A matmul that is not exact has one.
  Range segment(int64_t index) const {
    return is_exact() ? nth_run(index, segment_size, input_count).shifted(piece->lead)
                      : Range{0, piece->width};
  }

  void store_exact(int64_t token, int64_t row, double sum) const {
    const int64_t column = piece->output_of(row);
    *static_cast<double*>(output.address(token, column)) =
        bias != nullptr ? sum + on_grid(bias[column]) : sum;
  }
  void store(int64_t token, int64_t row, float value) const {
    const int64_t column = piece->output_of(row);
    output.row(token)[column] = bias != nullptr ? value + bias[column] : value;
  }
};

inline constexpr int64_t kMaxMatmulTokens = 256;

struct MatmulKernel {
  // Packing is optional. It works on groups of `pack_group` tokens, and does not depend on the weights.
  int64_t pack_group = 1;
  int64_t (*packed_bytes)(const Matmul&) = nullptr;
  void (*pack)(const Matmul&, Range tokens) = nullptr;

  int64_t row_multiple = 1;  // row ranges of such sizes waste nothing
  void (*multiply)(const Matmul&, Range rows) = nullptr;
};

// The pages of one key/value head. Its part of a page is the values as [token][size], then the keys as
// [size][token], so that both products of attention run along vectors and need no sums across lanes.
struct HeadPages {
  std::byte* first = nullptr;  // the head's part of page 0
  int64_t page_bytes = 0;
  int64_t size = 0;
  DType dtype = DType::f32;

  template <typename T>
  T* values(int64_t page) const {
    return reinterpret_cast<T*>(first + (page * page_bytes));
  }
  template <typename T>
  T* keys(int64_t page) const {
    return values<T>(page) + (kPageTokens * size);
  }
};

// A key or value beyond this is cached as this, since infinity would turn the softmax into NaN.
inline constexpr float kMaxFloat16 = 65504;

// Queries that read the same key/value head of the same sequence.
struct AttentionTile {
  static constexpr int64_t kMaxRows = 48;

  struct Row {
    const float* query = nullptr;
    float* output = nullptr;
    Range visible;  // key positions; never empty, and neither end moves back from row to row
  };

  HeadPages head;
  const int32_t* pages = nullptr;
  float score_scale = 1;
  int64_t row_count = 0;
  std::array<Row, kMaxRows> rows;
};

// One sequence's tokens through one value head of the delta rule.
struct DeltaRun {
  DeltaInputs inputs;
  float rate = 0;
  float decay_bias = 0;
  Tensor state;
  Tensor output;

  float beta(int64_t token) const { return 1 / (1 + std::exp(-*inputs.beta_logits.row(token))); }
  float decay(int64_t token) const {
    const float logit = *inputs.decay_logits.row(token) + decay_bias;
    return std::exp(-rate * (std::max(logit, 0.0F) + std::log1p(std::exp(-std::abs(logit)))));
  }
};

struct Kernels {
  std::string instruction_set;
  bool uses_vnni = false;  // AVX-512's multiply-and-add of 16-bit integers

  // Narrow matmuls have few tokens and run at the speed of memory; wide ones at the speed of arithmetic.
  // Only the narrow ones can be exact, and treat each token alike however many there are.
  int64_t max_narrow_tokens = 5;  // for 4-bit weights; beyond it the others are faster
  MatmulKernel narrow_quantized;  // 4-bit weights with a scale per whole block, integer activations
  MatmulKernel batch_quantized;   // the same for more tokens
  MatmulKernel narrow_dense;      // any weights, float32 arithmetic; slow to decode 4-bit ones
  MatmulKernel wide_integer;      // any weights, 16-bit integer arithmetic
  MatmulKernel wide_float;        // any weights, float32 arithmetic

  void (*store_key_value)(const HeadPages& head, int64_t slot, const float* key,
                          const float* value) = nullptr;
  void (*attend)(const AttentionTile& tile) = nullptr;
  // The same for a full tile of float32 pages, whose rows all see the same keys, from the first.
  void (*attend_wide)(const AttentionTile& tile) = nullptr;
  void (*delta_rule)(const DeltaRun& run) = nullptr;

  void (*normalize)(const Normalization& norm, const float* input, float* output) = nullptr;
  // output = activation(input) * factor. The factor is optional, and the output may be either.
  void (*activate)(Activation activation, const float* input, const float* factor, float* output,
                   int64_t count) = nullptr;
  float (*log_sum_exp)(const float* values, int64_t count) = nullptr;
};

// The obvious loops: the oracle for the others, and what a CPU without vector instructions runs.
Kernels plain_kernels();
// The fastest that this CPU runs.
Kernels best_kernels();
// One set for each instruction set that this CPU runs, best first. For tests and benchmarks; not thread-safe.
std::vector<Kernels> all_vector_kernels();

}  // namespace shoal::cpu
