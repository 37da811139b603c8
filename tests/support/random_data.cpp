#include "support/random_data.h"

#include <algorithm>

#include "base/random.h"
#include "weights/quantize.h"

namespace shoal::testing {
namespace {

Memory random_bytes(int64_t count, uint64_t seed) {
  Memory memory = Memory::allocate(count);
  for (int64_t i = 0; i < count; ++i) memory.data<uint8_t>()[i] = static_cast<uint8_t>(random_bits(seed, i));
  return memory;
}

Memory random_values(int64_t count, DType dtype, uint64_t seed) {
  Memory memory = Memory::allocate(count * size_of(dtype));
  narrow(Floats::random(1, count, seed).values, dtype, memory.data());
  return memory;
}

// As in a slice, long spans start before the piece.
BlockScales random_grouped_scales(const MatrixPiece& piece, const Quantization& quantization, uint64_t seed) {
  BlockScales blocks = quantization.form();
  blocks.phase = static_cast<int64_t>(seed % 3) * kBlockValues % blocks.span;
  const int64_t count = piece.rows * blocks.spans_in(piece.width);
  const int middle = 1 << (bits_of(blocks.codes) - 1);
  std::vector<float> scales = Floats::random(1, count, seed).values;
  for (float& scale : scales) scale /= static_cast<float>(blocks.codes == CodeType::e4m3 ? 256 : middle);
  blocks.scales = Memory::allocate(count * blocks.scale_bytes());
  narrow(scales, blocks.scale_dtype, blocks.scales.data());
  if (!quantization.has_zero_points) return blocks;
  blocks.zero_points = random_bytes(count, seed + 1);
  for (int8_t& zero_point : std::span(blocks.zero_points.data<int8_t>(), count)) {
    zero_point = static_cast<int8_t>((zero_point & ((2 * middle) - 1)) - middle);
  }
  return blocks;
}

BlockScales random_scales(const MatrixPiece& piece, const Quantization& quantization, uint64_t seed) {
  if (!quantization.has_codebook()) return random_grouped_scales(piece, quantization, seed);
  const int64_t per_row = piece.width / quantization.block_size;
  const int64_t count = piece.rows * per_row;
  BlockScales blocks = {
      .codebook = codebook_of(quantization.type),
      .span = quantization.block_size,
      .scales = quantization.nested ? random_bytes(count, seed) : random_values(count, DType::f32, seed)};
  if (!quantization.nested) return blocks;
  // As in a column slice, groups end in the middle of rows.
  constexpr int64_t kGroupSize = 256;
  constexpr int64_t kFirstIndex = 250;
  const int64_t row_step = per_row + 3;
  blocks.nested = {.codebook = random_values(256, DType::f32, seed + 1),
                   .group_scales = random_values(ceil_div(kFirstIndex + (piece.rows * row_step), kGroupSize),
                                                 DType::f32, seed + 2),
                   .offset = 0.5F,
                   .group_size = kGroupSize,
                   .first_index = kFirstIndex,
                   .row_step = row_step};
  return blocks;
}

}  // namespace

Floats Floats::random(int64_t rows, int64_t cols, uint64_t seed) {
  Floats made(rows, cols);
  const uint64_t key = random_bits(seed, 0);
  for (size_t i = 0; i < made.values.size(); ++i) {
    made.values[i] = 0x1p-31F * static_cast<float>(static_cast<int32_t>(random_bits(key, i)));
  }
  return made;
}

Storage grouped(CodeType codes, int64_t group_size, DType scale_dtype, bool has_zero_points) {
  return {.quantization = Quantization{.block_size = group_size,
                                       .codes = codes,
                                       .scale_dtype = scale_dtype,
                                       .has_zero_points = has_zero_points}};
}

std::vector<Storage> every_storage() {
  return {{DType::f32},
          {DType::f16},
          {DType::bf16},
          {.quantization = Quantization{QuantType::nf4, /*nested=*/true}},
          {.quantization = Quantization{QuantType::fp4, /*nested=*/false}},
          {.quantization = Quantization{QuantType::nf4, /*nested=*/false, /*block_size=*/32}},
          {.quantization = Quantization{QuantType::fp4, /*nested=*/true, /*block_size=*/32}},
          grouped(CodeType::int4, 128, DType::f16, /*has_zero_points=*/true),
          grouped(CodeType::int4, 32, DType::bf16, /*has_zero_points=*/true),
          grouped(CodeType::int4, kWholeRow, DType::f32),
          grouped(CodeType::int8, 32, DType::f16, /*has_zero_points=*/true),
          grouped(CodeType::e4m3, 128, DType::f32),
          grouped(CodeType::e4m3, kWholeRow, DType::bf16)};
}

Matrix random_matrix(int64_t outputs, int64_t inputs, const Storage& storage, uint64_t seed, int64_t lead) {
  MatrixPiece piece = {.rows = outputs, .width = inputs, .dtype = storage.dtype};
  if (storage.quantization) {
    piece.lead = lead;
    piece.width = round_up(lead + inputs, kBlockValues);
    piece.dtype = DType::f32;
    piece.values = random_bytes(outputs * piece.width * bits_of(storage.quantization->codes) / 8, seed);
    piece.quantized = random_scales(piece, *storage.quantization, seed + 1);
  } else {
    piece.values = random_values(outputs * inputs, storage.dtype, seed);
  }
  return {outputs, inputs, {piece}};
}

}  // namespace shoal::testing
