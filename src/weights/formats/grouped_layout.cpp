#include "weights/formats/grouped_layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace shoal {
namespace {

std::vector<int64_t> read_integers(const StoredTensor& stored) {
  const auto read = [&]<typename T>(T /*type*/) {
    std::vector<T> values(element_count(stored.header.shape));
    stored.read_at(0, std::as_writable_bytes(std::span(values)));
    return std::vector<int64_t>(values.begin(), values.end());
  };
  return element_size(stored.header.dtype) == sizeof(int64_t) ? read(int64_t()) : read(int32_t());
}

class GroupedReader {
 public:
  GroupedReader(const Checkpoint& checkpoint, const GroupedLayout& layout, const Quantization& quantization,
                int threads)
      : checkpoint_(checkpoint),
        layout_(layout),
        quantization_(quantization),
        order_(read_input_order(checkpoint, layout, quantization)),
        threads_(threads) {}

  MatrixPiece operator()(const Window& window) const {
    const Range rows = Range{0, window.rows}.shifted(window.first / window.stride);
    const Range columns = Range{0, window.width}.shifted(window.first % window.stride);
    const Range spans = {columns.begin / quantization_.block_size,
                         ceil_div(columns.end, quantization_.block_size)};
    BlockScales blocks =
        quantization_.form().for_window(window.first, window.stride, read_scales(rows, spans));
    if (layout_.zero_points) blocks.zero_points = read_zero_points(*layout_.zero_points, rows, spans);
    return {.values = read_codes(rows, columns), .quantized = std::move(blocks)};
  }

 private:
  Memory read_codes(Range rows, Range columns) const {
    const PackedArray& array = layout_.codes;
    const StoredTensor stored = checkpoint_.at(array.name).upright();
    const int64_t row_bytes = columns.size() * array.bits / 8;
    if (array.is_transposed || quantization_.is_reordered) return repack_codes(stored, rows, columns);
    // Rows follow each other without padding, so what pads one here is the start of the next.
    const int64_t stride = stored.header.bytes.size() / array.row_count;
    const Window bytes = {(rows.begin * stride) + (columns.begin * array.bits / 8), stride, rows.size(),
                          row_bytes};
    const int64_t own_bytes = std::min(row_bytes, stride - (columns.begin * array.bits / 8));
    if (array.bits == 8 && own_bytes == row_bytes) return read_window(stored, bytes, 1);
    const Memory codes = Memory::allocate(rows.size() * row_bytes);
    copy_window(stored, bytes, codes.data());
    for (int64_t row = 0; row < rows.size(); ++row) {
      const std::span all(codes.data<uint8_t>() + (row * row_bytes), row_bytes);
      std::ranges::fill(all.subspan(own_bytes), 0);
      if (array.bits == 4) swap_nibbles(all);
    }
    return codes;
  }

  Memory repack_codes(const StoredTensor& stored, Range rows, Range columns) const {
    const PackedArray& array = layout_.codes;
    const int64_t row_words = columns.size() * array.bits / 32;
    const Memory codes = Memory::allocate(rows.size() * row_words * int64_t{sizeof(uint32_t)});
    // A band at a time bounds the memory, but a reordered band would need nearly all stored columns.
    constexpr int64_t kBandColumns = 2048;
    const int64_t length = quantization_.is_reordered ? columns.size() : kBandColumns;
    for (int64_t index = 0; index < ceil_div(columns.size(), length); ++index) {
      const Range band = nth_run(index, length, columns.size());
      const std::span present = std::span(order_).subspan(columns.begin + band.begin);
      std::vector<int32_t> sources(present.begin(),
                                   present.begin() + std::min(band.size(), std::ssize(present)));
      const auto [least, most] = std::ranges::minmax(sources);
      sources.resize(band.size(), -1);
      PackedRectangle(array, stored, rows, {least, most + 1})
          .repack(sources, band.begin * array.bits / 32, row_words, codes.data<uint32_t>(), threads_);
    }
    return codes;
  }

  // A span that holds only padding has no stored column.
  PackedRectangle rectangle_of(const PackedArray& array, Range rows, Range spans) const {
    const int64_t shared = quantization_.block_rows;
    return {array,
            checkpoint_.at(array.name).upright(),
            {rows.begin / shared, ceil_div(rows.end, shared)},
            {spans.begin, std::min(spans.end, array.column_count)}};
  }

  template <typename T>
  Memory spread_out(const PackedRectangle& stored, Range rows, Range spans) const {
    const Memory values = Memory::allocate(rows.size() * spans.size() * int64_t{sizeof(T)});
#pragma omp parallel for num_threads(threads_)
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      stored.copy_row(row / quantization_.block_rows, values.data<T>() + ((row - rows.begin) * spans.size()));
    }
    return values;
  }

  Memory read_scales(Range rows, Range spans) const {
    const PackedRectangle stored = rectangle_of(layout_.scales, rows, spans);
    const DType dtype = quantization_.scale_dtype;
    const Memory scales = dtype == DType::f32 ? spread_out<uint32_t>(stored, rows, spans)
                                              : spread_out<uint16_t>(stored, rows, spans);
    std::vector<float> values(spans.size());
    for (int64_t row = 0; row < rows.size(); ++row) {
      widen(dtype, scales.data() + (row * spans.size() * size_of(dtype)), values);
      if (std::ranges::all_of(values, [](float scale) { return std::isfinite(scale); })) continue;
      fail("{} holds a scale that is NaN or infinite, for output {}",
           checkpoint_.at(layout_.scales.name).place(), rows.begin + row);
    }
    return scales;
  }

  Memory read_zero_points(const PackedArray& array, Range rows, Range spans) const {
    const int count = 1 << layout_.codes.bits;
    PackedRectangle stored = rectangle_of(array, rows, spans);
    if (layout_.zeros == GroupedLayout::words_less_one) {
      stored.change_words([ones = ~0U / (count - 1)](uint32_t word) { return word + ones; });
    }
    const Memory memory = spread_out<uint8_t>(stored, rows, spans);
    const std::span levels(memory.data<int8_t>(), memory.size());
    // Adding the middle code modulo the count makes a signed level a code.
    int addend = layout_.zeros == GroupedLayout::less_one ? 1 : 0;
    if (layout_.zeros == GroupedLayout::signed_levels) addend = count / 2;
    for (int8_t& level : levels) level = static_cast<int8_t>(((level + addend) & (count - 1)) - (count / 2));

    const bool is_one_off = layout_.is_symmetric && std::abs(levels.front()) == 1;
    if (is_one_off && std::ranges::count(levels, levels.front()) == std::ssize(levels)) {
      fail(
          "{} gives every group the zero point {}, where symmetric weights have {}; the configuration's "
          "checkpoint_format must be {}",
          checkpoint_.at(array.name).place(), levels.front() + (count / 2), count / 2,
          levels.front() > 0 ? "gptq_v2" : "gptq");
    }
    return memory;
  }

  const Checkpoint& checkpoint_;
  GroupedLayout layout_;
  Quantization quantization_;
  std::vector<int32_t> order_;
  int threads_;
};

}  // namespace

GroupedLayout::GroupedLayout(const TensorSpec& tensor, const Quantization& quantization)
    : codes{.bits = bits_of(quantization.codes),
            .row_count = tensor.row_count(),
            .column_count = tensor.columns.size},
      scales{.dtype = std::string(name_of(quantization.scale_dtype)),
             .bits = 8 * size_of(quantization.scale_dtype),
             .row_count = ceil_div(codes.row_count, quantization.block_rows),
             .column_count = ceil_div(codes.column_count, quantization.block_size)} {
  if (quantization.has_zero_points) {
    zero_points = {.bits = codes.bits, .row_count = scales.row_count, .column_count = scales.column_count};
  }
}

std::vector<PackedArray> GroupedLayout::arrays() const {
  std::vector<PackedArray> all = {codes, scales};
  if (zero_points) all.push_back(*zero_points);
  return all;
}

std::vector<int32_t> read_input_order(const Checkpoint& checkpoint, const GroupedLayout& layout,
                                      const Quantization& quantization) {
  std::vector<int32_t> order(layout.codes.column_count);
  std::iota(order.begin(), order.end(), 0);
  if (layout.groups.empty()) return order;
  const StoredTensor stored = checkpoint.at(layout.groups);
  const std::vector<int64_t> groups = read_integers(stored);
  // compressed-tensors leaves it so if nothing was reordered.
  if (std::ranges::count(groups, -1) == std::ssize(groups)) return order;
  std::vector<int64_t> filled(layout.scales.column_count);
  for (int32_t input = 0; input < std::ssize(groups); ++input) {
    const int64_t group = groups[input];
    if (group < 0 || group >= std::ssize(filled)) {
      fail("{} puts input {} in group {}, but the groups are 0 to {}", stored.place(), input, group,
           filled.size() - 1);
    }
    const Range places = nth_run(group, quantization.block_size, std::ssize(order));
    if (filled[group] == places.size()) {
      fail("{} puts more than {} inputs in group {}", stored.place(), places.size(), group);
    }
    order[places.begin + filled[group]++] = input;
  }
  if (!quantization.is_reordered && !std::ranges::is_sorted(order)) {
    fail("{} is in activation order, but the configuration's desc_act is not true", stored.place());
  }
  return order;
}

PieceReader open_grouped(const Checkpoint& checkpoint, const GroupedLayout& layout,
                         const Quantization& quantization, int threads) {
  if (!layout.shape.empty()) {
    const StoredTensor stored = checkpoint.at(layout.shape);
    const Shape implied = {layout.codes.row_count, layout.codes.column_count};
    if (const Shape shape = read_integers(stored); shape != implied) {
      fail("{} holds {}, but config.json implies {}", stored.place(), describe(shape), describe(implied));
    }
  }
  return GroupedReader(checkpoint, layout, quantization, threads);
}

}  // namespace shoal
