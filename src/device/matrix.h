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

// Every quantized row is a whole number of blocks of this many values.
inline constexpr int64_t kBlockValues = 64;

// Blocks per group scale.
inline constexpr int64_t kNestedGroupSize = 256;
// A nested scale is a byte, which picks one of these.
inline constexpr int64_t kScaleCodebookSize = 256;

// The level of each 4-bit code.
using Codebook = std::array<float, 16>;
inline constexpr Codebook kInt4Levels = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};

// How a code gives its level.
enum class CodeType : uint8_t {
  codebook4,  // from -1 to 1, by a table
  int4,       // code - 8
  int8,       // code - 128
  e4m3,       // FP8 without infinities; the two codes for NaN count as 480 and -480
};

constexpr int64_t bits_of(CodeType type) { return type == CodeType::int8 || type == CodeType::e4m3 ? 8 : 4; }
// For the 8-bit types.
float level_of(CodeType type, uint8_t code);

// A span that is longer than any row.
inline constexpr int64_t kWholeRow = int64_t{1} << 30;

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

// What turns codes into values: (level - zero point) * scale.
struct BlockScales {
  Codebook codebook = {};       // of 4-bit codes
  int64_t span = kBlockValues;  // values that share a scale: a power of two from 32
  Memory scales;                // [rows][spans]: of `scale_dtype`, or uint8 codes if nested
  std::optional<NestedScales> nested;

  // Codebook4 keeps the defaults of the rest, and has spans of 32 or 64. Only it may be nested.
  CodeType codes = CodeType::codebook4;
  DType scale_dtype = DType::f32;
  int64_t phase = 0;   // values of a row's first span that lie before the piece: whole blocks
  Memory zero_points;  // int8 [rows][spans], or empty if all are 0

  int64_t spans_in(int64_t width) const { return ceil_div(phase + width, span); }
  int64_t scale_bytes() const { return nested ? 1 : size_of(scale_dtype); }
  // These tables, for rows that start at value `first` of the whole tensor and lie `stride` apart.
  BlockScales for_window(int64_t first, int64_t stride, Memory window_scales) const;
};

// Of so many values that share a scale, those that also share a block.
constexpr int64_t span_of(int64_t block_size) { return std::min(block_size, kBlockValues); }

// Rows of a weight matrix in the one form that kernels see.
struct MatrixPiece {
  int64_t rows = 0;
  int64_t width = 0;  // stored values per row: the inputs, padded at both ends to whole blocks if quantized
  int64_t lead = 0;   // stored values before the first input; padding is multiplied by zero
  int64_t first_output = 0;
  int64_t output_step = 1;

  Memory values;  // [rows][width] of `dtype`, or codes; the first of two 4-bit ones is in the high nibble
  DType dtype = DType::f32;  // stays so if quantized
  std::optional<BlockScales> quantized;

  int64_t output_of(int64_t row) const { return first_output + (row * output_step); }
  int64_t bits() const { return quantized ? bits_of(quantized->codes) : 8 * size_of(dtype); }
  int64_t row_bytes() const { return width * bits() / 8; }
  const uint8_t* row_data(int64_t row) const { return values.data<uint8_t>() + (row * row_bytes()); }
  // For quantized pieces.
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
