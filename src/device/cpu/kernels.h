#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "device/exact_sum.h"
#include "device/lora.h"
#include "device/matrix.h"
#include "device/operands.h"

// The CPU's inner loops. Each runs on one thread; the files beside this one cut work into tiles for them.

namespace shoal::cpu {

// A 4-bit format's codebook as the nearest integers: level = integer * step.
struct ByteCodebook {
  static ByteCodebook nearest_to(const Codebook& codebook);

  std::array<int8_t, 16> integers = {};
  float step = 1;  // int4 has no other use for this table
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

// Rows that are best multiplied in one call, since they share the tokens while those are cached.
inline constexpr int64_t kTaskRows = 96;

struct Packing {
  int64_t bytes = 0;
  int64_t tasks = 0;
};

// The instructions that some fixed number of weights take, counted in the source. Loads and stores count
// where they are the limit.
struct MatmulCost {
  double fixed = 0;
  double per_token = 0;

  constexpr double of(int64_t tokens) const { return fixed + (per_token * static_cast<double>(tokens)); }
};

struct MatmulKernel {
  // Packing is optional, and depends only on the piece's form and codebook.
  Packing (*packing)(const Matmul&) = nullptr;
  void (*pack)(const Matmul&, int64_t task) = nullptr;

  int64_t row_multiple = 1;  // row ranges of such sizes waste nothing
  void (*multiply)(const Matmul&, Range rows) = nullptr;
  MatmulCost cost;  // unless only for 4-bit weights, of a vector of 16-bit ones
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
    bool sees(int64_t position) const {
      return visible.contains(position) &&
             (block_ends == nullptr || position < own || block_ends[position - own] == visible.end);
    }

    const float* query = nullptr;
    float* output = nullptr;
    Range visible;  // key positions; never empty, and its start does not move back from row to row
    float sink = -std::numeric_limits<float>::infinity();  // as in Heads
    // In a bidirectional block, which may have gaps: its own position, and PagedBatch's list from its row on.
    int64_t own = 0;
    const int32_t* block_ends = nullptr;
  };

  // Of the positions that any of these rows sees.
  int64_t visible_end(Range some) const {
    int64_t end = 0;
    for (int64_t r = some.begin; r < some.end; ++r) end = std::max(end, rows[r].visible.end);
    return end;
  }

  HeadPages head;
  const int32_t* pages = nullptr;
  float score_scale = 1;
  int64_t row_count = 0;
  std::array<Row, kMaxRows> rows;
};

// Unmasked attention over one key/value head in 16-bit integers, with its keys and values packed beforehand.
struct ShortAttention {
  static constexpr int64_t kMaxHeadSize = 128;

  int64_t (*packed_bytes)(int64_t key_count, int64_t size) = nullptr;
  void (*pack)(const Tensor& keys, const Tensor& values, std::byte* packed) = nullptr;
  // A query's result depends on no other.
  void (*attend)(const std::byte* packed, int64_t key_count, float score_scale, const Tensor& queries,
                 const Tensor& output) = nullptr;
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
  bool uses_dot = false;  // VNNI, or ARM's dot product

  // Each treats a token alike however many there are.
  MatmulKernel quantized;   // 4-bit weights, 8-bit integer arithmetic
  MatmulKernel dense;       // other weights, 16-bit integer arithmetic
  MatmulKernel in_float32;  // any weights
  // These two are for a few tokens, in float32, and never exact.
  MatmulKernel narrow_dense;  // 16- and 32-bit weights
  MatmulKernel narrow_bytes;  // 8-bit weights
  // A 4-bit matrix of no more weights takes `in_float32`, unless bits must not depend on the shard.
  int64_t max_unrounded_weights = 0;

  // output += inner * b, where `b` is whole tiles as in LoraFactors, and `inner` as wide as the rank.
  void (*add_lora)(const Tensor& b, const Tensor& inner, const Tensor& output) = nullptr;

  void (*store_key_value)(const HeadPages& head, int64_t slot, const float* key,
                          const float* value) = nullptr;
  void (*attend)(const AttentionTile& tile) = nullptr;
  // The same for a full tile of float32 pages, whose rows all see the same keys, from the first, and no sink.
  void (*attend_wide)(const AttentionTile& tile) = nullptr;
  ShortAttention short_attention;  // optional
  void (*delta_rule)(const DeltaRun& run) = nullptr;

  void (*normalize)(const Normalization& norm, const float* input, float* output) = nullptr;
  // output = activation(input) * factor. The factor is optional, and the output may be either.
  void (*activate)(Activation activation, const float* input, const float* factor, float* output,
                   int64_t count) = nullptr;
  float (*log_sum_exp)(const float* values, int64_t count) = nullptr;

  // As Device::gate, for one row.
  void gate(const Gating& gating, float* gates, float* values, int64_t count) const;
};

// The obvious loops: the oracle for the others, and what a CPU without vector instructions runs.
Kernels plain_kernels();
// The fastest that this CPU runs.
Kernels best_kernels();
// One set for each instruction set that this CPU runs, best first. For tests and benchmarks; not thread-safe.
std::vector<Kernels> all_vector_kernels();

}  // namespace shoal::cpu
