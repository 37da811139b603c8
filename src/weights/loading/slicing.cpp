#include "weights/loading/slicing.h"

#include <algorithm>
#include <numeric>

#include "weights/bitsandbytes.h"
#include "weights/quantize.h"

namespace shoal {
namespace {

Memory copy_of(const std::vector<float>& values) {
  Memory memory = Memory::allocate(std::ssize(values) * int64_t{sizeof(float)});
  std::ranges::copy(values, memory.data<float>());
  return memory;
}

// One scale for every kBlockValues values, from a tensor whose blocks are longer.
Memory read_repeated_scales(const QuantizedTensor& tensor, const Window& values, int64_t element_bytes) {
  const Window blocks = values.over(kBlockValues);
  const int64_t repeats = tensor.block_size / kBlockValues;
  const Range stored = {blocks.first / repeats, ceil_div(blocks.end(), repeats)};
  const Memory source =
      read_window(tensor.scales, {stored.begin, stored.size(), 1, stored.size()}, element_bytes);
  Memory scales = Memory::allocate(blocks.rows * blocks.width * element_bytes);
  std::byte* next = scales.data();
  for (int64_t row = 0; row < blocks.rows; ++row) {
    for (int64_t i = 0; i < blocks.width; ++i) {
      const int64_t index = ((blocks.first + (row * blocks.stride) + i) / repeats) - stored.begin;
      next = std::copy_n(source.data() + (index * element_bytes), element_bytes, next);
    }
  }
  return scales;
}

PieceReader quantized_reader(const QuantizedTensor& tensor) {
  BlockScales tables = {.codebook = tensor.codebook, .span = span_of(tensor.block_size)};
  if (tensor.nesting) {
    // Groups cannot be sliced, but they are tiny. The spare one serves the padding after the last value.
    std::vector<float> group_scales = tensor.nesting->group_scales.read_floats();
    group_scales.push_back(0);
    tables.nested = {.codebook = copy_of(tensor.nesting->codebook.read_floats()),
                     .group_scales = copy_of(group_scales),
                     .offset = tensor.nesting->offset,
                     .group_size = tensor.nesting->group_size * (tensor.block_size / tables.span)};
  }
  return [=](const Window& values) {
    const int64_t scale_bytes = tables.nested ? 1 : sizeof(float);
    const Memory scales = tensor.block_size == tables.span
                              ? read_window(tensor.scales, values.over(tables.span), scale_bytes)
                              : read_repeated_scales(tensor, values, scale_bytes);
    return MatrixPiece{.values = read_window(tensor.codes, values.over(2), 1),
                       .quantized = tables.for_window(values.first, values.stride, scales)};
  };
}

PieceReader quantizing_reader(const StoredTensor& tensor, DType dtype, QuantType type, int threads) {
  return [=, quantizer = Quantizer(type)](const Window& values) {
    constexpr int64_t kBatchValues = int64_t{1} << 20;
    const int64_t row_blocks = values.width / kBlockValues;
    const Memory codes = Memory::allocate(values.rows * values.width / 2);
    const Memory scales = Memory::allocate(values.rows * row_blocks * int64_t{sizeof(float)});
    const int64_t batch_rows = std::min(ceil_div(kBatchValues, values.width), values.rows);
    std::vector<std::byte> stored(batch_rows * values.width * size_of(dtype));
    for (int64_t batch = 0; batch < ceil_div(values.rows, batch_rows); ++batch) {
      const Range rows = nth_run(batch, batch_rows, values.rows);
      copy_window(tensor, values.row_range(rows).times(size_of(dtype)), stored.data());
      const int64_t first = rows.begin * row_blocks;
      quantizer.quantize_blocks(dtype, stored.data(),
                                std::span(scales.data<float>() + first, rows.size() * row_blocks),
                                codes.data<uint8_t>() + (first * kBlockValues / 2), threads);
    }
    return MatrixPiece{.values = codes,
                       .quantized = BlockScales{.codebook = codebook_of(type), .scales = scales}};
  };
}

}  // namespace

PieceReader piece_reader(const Checkpoint& checkpoint, const TensorSpec& tensor, const Storage& storage,
                         int threads) {
  if (const std::optional<Quantization> stored = find_quantization(checkpoint, tensor)) {
    return quantized_reader(open_quantized(checkpoint, tensor, *stored));
  }
  if (storage.quantization) {
    return quantizing_reader(checkpoint.at(tensor.name).upright(), storage.dtype, storage.quantization->type,
                             threads);
  }
  return [stored = checkpoint.at(tensor.name).upright(), dtype = storage.dtype](const Window& values) {
    return MatrixPiece{.values = read_window(stored, values, size_of(dtype)), .dtype = dtype};
  };
}

MatrixPiece PieceCut::shape(MatrixPiece piece) const {
  piece.rows = window.rows;
  piece.width = window.width;
  piece.lead = lead;
  piece.first_output = first_output;
  piece.output_step = output_step;
  return piece;
}

// A 4-bit window must start and end at block borders. Rows `period` apart start at the same place within a
// block, so each of those classes is one window.
std::vector<PieceCut> cut_into_pieces(const TensorSpec& tensor, const Storage& storage, const Slice& slice) {
  const int64_t alignment = storage.quantization ? kBlockValues : 1;
  const int64_t row_length = tensor.columns.size;
  const int64_t period = alignment / std::gcd(row_length, alignment);
  std::vector<PieceCut> cuts;
  int64_t outputs = 0;
  for (const Range& rows : slice.rows) {
    for (int64_t phase = 0; phase < std::min(period, rows.size()); ++phase) {
      const int64_t first = ((rows.begin + phase) * row_length) + slice.columns.begin;
      const int64_t lead = first % alignment;
      const Window window = {.first = first - lead,
                             .stride = period * row_length,
                             .rows = ceil_div(rows.size() - phase, period),
                             .width = round_up(lead + slice.columns.size(), alignment)};
      cuts.push_back({window, lead, outputs + phase, period});
    }
    outputs += rows.size();
  }
  return cuts;
}

Matrix read_matrix(const Checkpoint& checkpoint, const TensorSpec& tensor, const Storage& storage,
                   const Slice& slice, int threads) {
  Matrix matrix = {.outputs = slice.row_count(), .inputs = slice.columns.size()};
  if (slice.empty()) return matrix;
  const PieceReader read = piece_reader(checkpoint, tensor, storage, threads);
  for (const PieceCut& cut : cut_into_pieces(tensor, storage, slice)) {
    matrix.pieces.push_back(cut.shape(read(cut.window)));
  }
  return matrix;
}

std::vector<float> read_floats(const Checkpoint& checkpoint, const TensorSpec& tensor, const Slice& slice) {
  if (slice.empty()) return {};
  const std::vector<float> all = checkpoint.at(tensor.name).read_floats();
  std::vector<float> values;
  for (const Range& rows : slice.rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto start = all.begin() + (row * tensor.columns.size);
      values.insert(values.end(), start + slice.columns.begin, start + slice.columns.end);
    }
  }
  return values;
}

}  // namespace shoal
