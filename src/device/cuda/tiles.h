#pragma once

#include <array>
#include <cstdint>

#include "device/matrix.h"
#include "device/tile_shape.h"

// How quantized weights lie in GPU memory: the stored codes and scales, reordered so that a warp reads 512
// adjacent bytes and each lane gets its own tensor-core fragment.
//
// A tile is 16 rows. For one block of 64 values, lane 4 * g + t has four words of eight codes each:
//   row g,     values 8t to 8t + 7;   row g,     values 32 + 8t to 32 + 8t + 7;
//   row g + 8, values 8t to 8t + 7;   row g + 8, values 32 + 8t to 32 + 8t + 7.
// With 8-bit codes, a tile's block has only 32 values, and the lane has two words for each row:
//   row g, values 8t to 8t + 7;   row g + 8, values 8t to 8t + 7.
// The order of terms in a sum is free, so a kernel only has to fetch its inputs to match.

namespace shoal::cuda {

inline constexpr int kHalfTile = kTileRows / 2;
inline constexpr int kTileBlockBytes = kTileRows * kBlockValues / 2;
// Kernels may read this many blocks past the last, whose products they discard.
inline constexpr int kSpareBlocks = 7;

// What a tile inherits from its MatrixPiece.
struct TileHeader {
  constexpr int output_of(int row) const { return first_output + (row * output_step); }

  int32_t first_output;
  int32_t output_step;
  int32_t rows;  // the rest is padding
  // For nested scales.
  uint32_t first_index;
  uint32_t row_step;
  float offset;
};
static_assert(sizeof(TileHeader) == kTileHeaderBytes);

struct CodeBook {
  Codebook codebook = {};
  std::array<float, kScaleCodebookSize> bytes = {};  // the levels of nested scales, or of 8-bit codes
};

enum class ScaleForm : uint8_t {
  plain,    // float32
  nested,   // bytes, under group scales
  grouped,  // of any dtype and span, with zero points
};

template <typename T>
constexpr const T* moved_by(const T* address, int64_t bytes) {
  const void* start = address;
  const void* end = static_cast<const char*>(start) + bytes;
  return static_cast<const T*>(end);
}

// Pieces of one form, which one launch can multiply. Pointers are to device memory.
struct TiledMatrix {
  bool operator==(const TiledMatrix&) const = default;
  // The matrix of the same form whose memory lies so much further on.
  constexpr TiledMatrix moved(int64_t bytes) const {
    TiledMatrix other = *this;
    other.codes = moved_by(codes, bytes);
    other.scales = moved_by(scales, bytes);
    other.zero_points = moved_by(zero_points, bytes);
    other.headers = moved_by(headers, bytes);
    other.book = moved_by(book, bytes);
    other.group_scales = moved_by(group_scales, bytes);
    return other;
  }
  constexpr bool has_bytes() const { return block_values < kBlockValues; }
  constexpr int width() const { return blocks * block_values; }
  constexpr bool has_half_spans() const { return 1 << span_shift < block_values; }
  constexpr bool can_be_fused() const { return form == ScaleForm::grouped || !has_half_spans(); }

  const void* codes = nullptr;        // [tile][block][lane][16 bytes]
  const void* scales = nullptr;       // [tile][span][g][row g, row g + 8]
  const void* zero_points = nullptr;  // likewise, if they are grouped
  const TileHeader* headers = nullptr;
  const CodeBook* book = nullptr;
  const float* group_scales = nullptr;  // the end of its memory, unless the scales are nested
  int group_shift = 0;                  // log2 of the scales in a group
  int tiles = 0;
  int blocks = 0;
  int block_values = kBlockValues;
  int spans = 0;  // of a row
  int span_shift = 0;
  int phase = 0;
  ScaleForm form = ScaleForm::plain;
  DType scale_dtype = DType::f32;
  uint32_t zero_point_mask = 0;  // if it is 0, they point at anything that can be read
  int lead = 0;
  bool has_paired_tiles = false;  // tile 2i + 1 has the outputs that lie half of all after those of tile 2i
};

}  // namespace shoal::cuda
