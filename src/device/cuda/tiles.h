#pragma once

#include <array>
#include <cstdint>

#include "device/matrix.h"
#include "device/tile_shape.h"

// How 4-bit weights lie in GPU memory: the stored codes and scales, reordered so that a warp reads 512
// adjacent bytes and each lane gets its own tensor-core fragment.
//
// A tile is 16 rows. For one block of 64 values, lane 4 * g + t has four words of eight codes each:
//   row g,     values 8t to 8t + 7;   row g,     values 32 + 8t to 32 + 8t + 7;
//   row g + 8, values 8t to 8t + 7;   row g + 8, values 32 + 8t to 32 + 8t + 7.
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
  bool operator==(const CodeBook&) const = default;

  Codebook codebook = {};
  std::array<float, kScaleCodebookSize> scale_codebook = {};  // if nested
};

// Pieces of one form, which one launch can multiply. Pointers are to device memory.
struct TiledMatrix {
  constexpr bool is_nested() const { return group_scales != nullptr; }

  const void* codes = nullptr;   // [tile][block][lane][16 bytes]
  const void* scales = nullptr;  // [tile][scale of a row][g][row g, row g + 8]: float, or uint8 if nested
  const TileHeader* headers = nullptr;
  const CodeBook* book = nullptr;
  const float* group_scales = nullptr;
  int group_shift = 0;  // log2 of the scales in a group
  int tiles = 0;
  int blocks = 0;
  int scales_per_block = 1;
  int lead = 0;
  bool has_paired_tiles = false;  // tile 2i + 1 has the outputs that lie half of all after those of tile 2i
};

}  // namespace shoal::cuda
