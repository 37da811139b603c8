#pragma once

#include <array>

#include "device/cuda/kernels/packs.cuh"

// Reading a TiledMatrix. Each function gives a lane its own part of a tile, as tiles.h lays it out.

namespace shoal::cuda {

// The next block's codes are kWarpLanes further on.
__device__ inline const uint4* codes_at(const TiledMatrix& matrix, int tile, int block,
                                        int lane = lane_index()) {
  return static_cast<const uint4*>(matrix.codes) + ((((tile * matrix.blocks) + block) * kWarpLanes) + lane);
}

// A scale each of rows g and g + 8, as loaded. Decoding is a step of its own, so that loads can run ahead.
struct StoredScales {
  float2 values;   // the scales or, if nested, those of their groups
  uint32_t codes;  // of two quads; widening half of the word at once would wait for the load
};

// Where they lie.
struct ScalePlaces {
  int pair;        // in `scales`
  uint32_t upper;  // these two in `group_scales`
  uint32_t lower;
};

__device__ inline ScalePlaces scale_places(const TiledMatrix& matrix, const TileHeader& header, int tile,
                                           int index, int g) {
  const uint32_t upper = header.first_index + (g * header.row_step) + index;
  const uint32_t lower = upper + (kHalfTile * header.row_step);
  return {(((tile * matrix.blocks * matrix.scales_per_block) + index) * kHalfTile) + g,
          upper >> matrix.group_shift, lower >> matrix.group_shift};
}

// In a hot loop `is_nested` must be a constant. A branch makes the compiler wait for all loads in flight.
__device__ inline StoredScales load_scales(const TiledMatrix& matrix, bool is_nested,
                                           const TileHeader& header, int tile, int index,
                                           int g = quad_index()) {
  const ScalePlaces places = scale_places(matrix, header, tile, index, g);
  if (!is_nested) return {__ldg(static_cast<const float2*>(matrix.scales) + places.pair), 0};
  return {{__ldg(matrix.group_scales + places.upper), __ldg(matrix.group_scales + places.lower)},
          __ldg(static_cast<const uint32_t*>(matrix.scales) + (places.pair >> 1))};
}

// `book` may be a copy in shared memory. The product is rounded on its own, as bitsandbytes does.
__device__ inline float2 decode_scales(bool is_nested, const CodeBook& book, float offset,
                                       const StoredScales& stored, int g = quad_index()) {
  if (!is_nested) return stored.values;
  const uint32_t codes = stored.codes >> ((g & 1) * 16);
  return {__fmul_rn(book.scale_codebook[codes & 0xFF], stored.values.x) + offset,
          __fmul_rn(book.scale_codebook[(codes >> 8) & 0xFF], stored.values.y) + offset};
}

// Called by the whole block, with a barrier to follow.
__device__ inline void copy_book(const CodeBook& book, CodeBook& shared) {
  for (int i = thread_index(); i < static_cast<int>(book.scale_codebook.size()); i += thread_count()) {
    shared.scale_codebook[i] = book.scale_codebook[i];
    if (i < static_cast<int>(book.codebook.size())) shared.codebook[i] = book.codebook[i];
  }
}

// A block of 16 rows, unscaled, as the left factors of four tensor-core matmuls.
using BlockFragments = std::array<uint4, 4>;

// A lane's 16 inputs of one block, at the same places as its codes.
struct BlockInputs {
  uint4 low;
  uint4 high;
};

// Turns a byte of codes into two bfloat16 levels by one load from shared memory. Each lane has a copy of the
// table in a bank of its own, so that no loads collide.
class PairTable {
 public:
  // Called by the whole block, with a barrier to follow.
  __device__ void fill(const CodeBook& book) {
    constexpr int kStoresPerEntry = kWarpLanes / 4;
    for (int i = thread_index(); i < kEntries * kStoresPerEntry; i += thread_count()) {
      const int byte = i / kStoresPerEntry;
      const uint32_t pair = pack_bf16(book.codebook[byte >> 4], book.codebook[byte & 15]);
      words_[i] = {pair, pair, pair, pair};
    }
  }

  __device__ BlockFragments decode(const uint4& codes) const {
    return {fragment(codes.x, codes.z, 0), fragment(codes.x, codes.z, 2), fragment(codes.y, codes.w, 0),
            fragment(codes.y, codes.w, 2)};
  }

 private:
  static constexpr int kEntries = 256;
  static constexpr uint32_t kEntryBytes = kWarpLanes * sizeof(uint32_t);

  __device__ uint32_t look_up(uint32_t word, int byte) const {
    const uint32_t bank = shared_address(words_.data()) + (lane_index() * uint32_t{sizeof(uint32_t)});
    // One dot product of bytes picks the code, scales it to an entry and adds the bank.
    return load_shared(__dp4a(word, kEntryBytes << (8 * byte), bank));
  }
  __device__ uint4 fragment(uint32_t upper, uint32_t lower, int byte) const {
    return {look_up(upper, byte), look_up(lower, byte), look_up(upper, byte + 1), look_up(lower, byte + 1)};
  }

  std::array<uint4, size_t{kEntries} * kEntryBytes / sizeof(uint4)> words_;
};

// The unscaled sums of one block: 16 rows by the inputs of the 8 quads.
__device__ inline float4 multiply_block(const BlockFragments& weights, const BlockInputs& inputs) {
  float4 sums = {};
  multiply_add(weights[0], {inputs.low.x, inputs.low.y}, sums);
  multiply_add(weights[1], {inputs.low.z, inputs.low.w}, sums);
  multiply_add(weights[2], {inputs.high.x, inputs.high.y}, sums);
  multiply_add(weights[3], {inputs.high.z, inputs.high.w}, sums);
  return sums;
}

// Writes a finished sum for a row of a tile, unless that is padding.
template <typename Total>
__device__ void store_output(const Epilogue& epilogue, const TileHeader& header, int row, int token,
                             Total sum) {
  if (row < header.rows) store_sum(epilogue.output, token, header.output_of(row), epilogue.bias, sum);
}

// The same for the first tile of a pair, with the second's sum as the gate.
__device__ inline void store_gated(const Epilogue& epilogue, const TileHeader& header, int row, int token,
                                   float value, float gate) {
  if (row >= header.rows) return;
  const int column = header.output_of(row);
  if (epilogue.bias != nullptr) {
    value += epilogue.bias[column];
    gate += epilogue.bias[column + (epilogue.output.cols / 2)];
  }
  const float exponent = -kLog2OfE * gate * (epilogue.gate.slope + (epilogue.gate.cubic * gate * gate));
  store(epilogue.output, token, column, value * __fdividef(gate, 1 + quick_exp2(exponent)));
}

}  // namespace shoal::cuda
