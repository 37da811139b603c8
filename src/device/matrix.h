#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/range.h"

namespace shoal {

// Every 4-bit row is a whole number of blocks of this many values.
inline constexpr int64_t kBlockValues = 64;

// Blocks per group scale.
inline constexpr int64_t kNestedGroupSize = 256;
// A nested scale is a byte, which picks one of these.
inline constexpr int64_t kScaleCodebookSize = 256;

// The value of each 4-bit code, from -1 to 1.
using Codebook = std::array<float, 16>;

// Scales that are themselves quantized: codebook[code] * group_scales[index / group_size] + offset.
// Groups ignore rows, so `index` counts scales in the whole tensor that the piece was cut from.
struct NestedScales {
  Memory codebook;      // float [kScaleCodebookSize]
  Memory group_scales;  // float
  float offset = 0;
  int64_t group_size = 0;
  int64_t first_index = 0;  // of the piece's first scale
  int64_t row_step = 0;     // indices from one row of the piece to the next
};

// What turns 4-bit codes into values: codebook[code] * scale.
struct BlockScales {
  Codebook codebook = {};
  int64_t span = kBlockValues;  // values that share a scale: 32 or 64
  Memory scales;                // [rows][width / span]: float, or uint8 codes if nested
  std::optional<NestedScales> nested;

  // These tables, for rows that start at value `first` of the whole tensor and lie `stride` apart.
  BlockScales for_window(int64_t first, int64_t stride, Memory window_scales) const;
};

// Longer blocks are held as blocks of kBlockValues that repeat their scale.
constexpr int64_t span_of(int64_t block_size) { return std::min(block_size, kBlockValues); }

// Rows of a weight matrix in the one form that kernels see.
struct MatrixPiece {
  int64_t rows = 0;
  int64_t width = 0;  // stored values per row: the inputs, padded at both ends to whole blocks if 4-bit
  int64_t lead = 0;   // stored values before the first input; padding is multiplied by zero
  int64_t first_output = 0;
  int64_t output_step = 1;

  Memory values;  // [rows][width] of `dtype`, or 4-bit codes with the first of two in the high nibble
  DType dtype = DType::f32;  // unused if 4-bit
  std::optional<BlockScales> quantized;

  int64_t output_of(int64_t row) const { return first_output + (row * output_step); }
  int64_t row_bytes() const { return quantized ? width / 2 : width * size_of(dtype); }
  const uint8_t* row_data(int64_t row) const { return values.data<uint8_t>() + (row * row_bytes()); }
  // For 4-bit pieces.
  const BlockScales& block_scales() const;
};

// A rank's slice of y = W x. It has several pieces when tensors are fused, or when quantization blocks
// straddle rows: then the rows that start at the same place in a block make one piece.
struct Matrix {
  int64_t outputs = 0;
  int64_t inputs = 0;
  std::vector<MatrixPiece> pieces;

  // Puts the outputs of `other` after this matrix's.
  void append(Matrix other);
  int64_t bytes() const;
};

// The `piece.width` values of a row. This defines what the kernels compute with.
void decode_row(const MatrixPiece& piece, int64_t row, float* values);

}  // namespace shoal
