#include "device/matrix.h"

#include <algorithm>

#include "base/error.h"

namespace shoal {
namespace {

// Scale number `index` of a quantized row.
float decode_scale(const MatrixPiece& piece, int64_t row, int64_t index) {
  const BlockScales& blocks = piece.block_scales();
  const int64_t place = (row * blocks.spans_in(piece.width)) + index;
  if (!blocks.nested) {
    float scale = 0;
    widen(blocks.scale_dtype, blocks.scales.data() + (place * blocks.scale_bytes()), {&scale, 1});
    return scale;
  }
  const NestedScales& nested = *blocks.nested;
  const float level = nested.codebook.data<float>()[blocks.scales.data<uint8_t>()[place]];
  const int64_t group = (nested.first_index + (row * nested.row_step) + index) / nested.group_size;
  return (level * nested.group_scales.data<float>()[group]) + nested.offset;
}

}  // namespace

float level_of(CodeType type, uint8_t code) {
  if (type == CodeType::int8) return static_cast<float>(code - 128);
  // Its fields fit those of a float16, whose exponent has a bias of 15 in place of 7.
  return 256 * f16_to_float(static_cast<uint16_t>(((code & 0x80) << 8) | ((code & 0x7F) << 7)));
}

BlockScales BlockScales::for_window(int64_t first, int64_t stride, Memory window_scales) const {
  BlockScales blocks = *this;
  blocks.scales = std::move(window_scales);
  blocks.phase = first % stride % span / kBlockValues * kBlockValues;
  if (blocks.nested) {
    blocks.nested->first_index = first / span;
    blocks.nested->row_step = stride / span;
  }
  return blocks;
}

const BlockScales& MatrixPiece::block_scales() const {
  if (!quantized) throw_broken_invariant("a quantized piece", std::source_location::current());
  return *quantized;
}

void Matrix::append(Matrix other) {
  expect(outputs == 0 || inputs == other.inputs, "fused matrices with the same inputs");
  for (MatrixPiece& piece : other.pieces) {
    piece.first_output += outputs;
    pieces.push_back(std::move(piece));
  }
  outputs += other.outputs;
  inputs = other.inputs;
}

int64_t Matrix::bytes() const {
  int64_t total = 0;
  for (const MatrixPiece& piece : pieces) {
    total += piece.values.size();
    if (piece.quantized) total += piece.quantized->scales.size() + piece.quantized->zero_points.size();
  }
  return total;
}

void decode_row(const MatrixPiece& piece, int64_t row, float* values) {
  const uint8_t* stored = piece.row_data(row);
  if (!piece.quantized) {
    widen(piece.dtype, stored, {values, static_cast<size_t>(piece.width)});
    return;
  }
  const BlockScales& blocks = *piece.quantized;
  const int64_t spans = blocks.spans_in(piece.width);
  for (int64_t index = 0; index < spans; ++index) {
    const float scale = decode_scale(piece, row, index);
    const auto zero_point = static_cast<float>(
        blocks.zero_points.size() > 0 ? blocks.zero_points.data<int8_t>()[(row * spans) + index] : 0);
    const int64_t begin = std::max<int64_t>((index * blocks.span) - blocks.phase, 0);
    const int64_t end = std::min(((index + 1) * blocks.span) - blocks.phase, piece.width);
    if (piece.bits() == 8) {
      for (int64_t i = begin; i < end; ++i) {
        values[i] = (level_of(blocks.codes, stored[i]) - zero_point) * scale;
      }
      continue;
    }
    for (int64_t i = begin; i < end; i += 2) {
      values[i] = (blocks.codebook[stored[i / 2] >> 4] - zero_point) * scale;
      values[i + 1] = (blocks.codebook[stored[i / 2] & 15] - zero_point) * scale;
    }
  }
}

}  // namespace shoal
