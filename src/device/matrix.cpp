#include "device/matrix.h"

#include "base/error.h"

namespace shoal {
namespace {

// Scale number `index` of a 4-bit row.
float decode_scale(const MatrixPiece& piece, int64_t row, int64_t index) {
  const BlockScales& blocks = piece.block_scales();
  const int64_t place = (row * (piece.width / blocks.span)) + index;
  if (!blocks.nested) return blocks.scales.data<float>()[place];
  const NestedScales& nested = *blocks.nested;
  const float level = nested.codebook.data<float>()[blocks.scales.data<uint8_t>()[place]];
  const int64_t group = (nested.first_index + (row * nested.row_step) + index) / nested.group_size;
  return (level * nested.group_scales.data<float>()[group]) + nested.offset;
}

}  // namespace

BlockScales BlockScales::for_window(int64_t first, int64_t stride, Memory window_scales) const {
  BlockScales blocks = {codebook, span, std::move(window_scales), nested};
  if (blocks.nested) {
    blocks.nested->first_index = first / span;
    blocks.nested->row_step = stride / span;
  }
  return blocks;
}

const BlockScales& MatrixPiece::block_scales() const {
  if (!quantized) throw_broken_invariant("a 4-bit piece", std::source_location::current());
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
    total += piece.values.size() + (piece.quantized ? piece.quantized->scales.size() : 0);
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
  for (int64_t start = 0; start < piece.width; start += blocks.span) {
    const float scale = decode_scale(piece, row, start / blocks.span);
    for (int64_t i = start; i < start + blocks.span; i += 2) {
      values[i] = blocks.codebook[stored[i / 2] >> 4] * scale;
      values[i + 1] = blocks.codebook[stored[i / 2] & 15] * scale;
    }
  }
}

}  // namespace shoal
