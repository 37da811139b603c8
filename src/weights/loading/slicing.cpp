#include "weights/loading/slicing.h"

#include <algorithm>
#include <numeric>

#include "weights/quantize.h"

namespace shoal {
namespace {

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
  if (storage.format != nullptr) {
    return storage.format->open(checkpoint, tensor, storage.quantized(), threads);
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

// A quantized window must start and end at block borders. Rows `period` apart start at the same place within
// a block, so each of those classes is one window.
std::vector<PieceCut> cut_into_pieces(const TensorSpec& tensor, const Storage& storage, const Slice& slice) {
  const int64_t alignment = storage.quantization ? kBlockValues : 1;
  const int64_t row_length =
      storage.quantization ? storage.quantization->row_length(tensor.columns.size) : tensor.columns.size;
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

std::vector<int32_t> read_input_order(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                      const Storage& storage, const Slice& slice) {
  const std::vector<int32_t> order = storage.format->input_order(checkpoint, tensor, storage.quantized());
  return {order.begin() + slice.columns.begin, order.begin() + slice.columns.end};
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
