#include "weights/formats/packed_array.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "weights/window.h"

namespace shoal {
namespace {

constexpr int64_t kWordBits = 32;

// log2 of the rows, and of the columns, that share a stored element.
std::pair<int, int> shifts_of(const PackedArray& array) {
  if (array.packing == PackedArray::none) return {0, 0};
  const int shift = std::countr_zero<uint64_t>(kWordBits / array.bits);
  return array.packing == PackedArray::columns ? std::pair(0, shift) : std::pair(shift, 0);
}

Range units_of(Range elements, int shift) {
  return {elements.begin >> shift, ((elements.end - 1) >> shift) + 1};
}

// Kernels want the first of two 4-bit codes in a byte's high nibble.
int target_shift(int64_t index, int bits) { return static_cast<int>(bits == 4 ? index ^ 1 : index) * bits; }

}  // namespace

void swap_nibbles(std::span<uint8_t> codes) {
  for (uint8_t& pair : codes) pair = static_cast<uint8_t>((pair << 4) | (pair >> 4));
}

TensorEntry PackedArray::entry() const {
  const auto [row_shift, column_shift] = shifts_of(*this);
  Shape shape = {units_of({0, row_count}, row_shift).end, units_of({0, column_count}, column_shift).end};
  if (is_transposed) std::ranges::reverse(shape);
  return {name, dtype, shape};
}

PackedRectangle::PackedRectangle(const PackedArray& array, const StoredTensor& stored, Range rows,
                                 Range columns)
    : packing_(array.packing),
      bits_(static_cast<int>(array.bits)),
      unit_bytes_(element_size(array.dtype)),
      row_shift_(shifts_of(array).first),
      column_shift_(shifts_of(array).second),
      rows_(rows),
      columns_(columns),
      stored_rows_(units_of(rows, row_shift_)),
      stored_columns_(units_of(columns, column_shift_)),
      is_transposed_(array.is_transposed) {
  const Range outer = is_transposed_ ? stored_columns_ : stored_rows_;
  const Range inner = is_transposed_ ? stored_rows_ : stored_columns_;
  (is_transposed_ ? column_stride_ : row_stride_) = inner.size();
  const int64_t length = array.entry().shape.back();
  units_ = read_window(stored, {(outer.begin * length) + inner.begin, length, outer.size(), inner.size()},
                       unit_bytes_);
}

PackedRectangle::Place PackedRectangle::place_of_row(int64_t row) const {
  int64_t field = row & ((1 << row_shift_) - 1);
  if (packing_ == PackedArray::interleaved_rows) field = (field / 2) + (field % 2 * 4);
  return {((row >> row_shift_) - stored_rows_.begin) * row_stride_, static_cast<int>(field) * bits_};
}

PackedRectangle::Place PackedRectangle::place_of_column(int64_t column) const {
  return {((column >> column_shift_) - stored_columns_.begin) * column_stride_,
          static_cast<int>(column & ((1 << column_shift_) - 1)) * bits_};
}

uint32_t PackedRectangle::unit_at(int64_t index) const {
  if (unit_bytes_ == 4) return units_.data<uint32_t>()[index];
  return unit_bytes_ == 2 ? units_.data<uint16_t>()[index] : units_.data<uint8_t>()[index];
}

void PackedRectangle::change_words(const std::function<uint32_t(uint32_t)>& change) {
  const Memory changed = Memory::allocate(units_.size());  // they may be mapped
  const std::span words(units_.data<uint32_t>(), units_.size() / sizeof(uint32_t));
  std::ranges::transform(words, changed.data<uint32_t>(), change);
  units_ = changed;
}

template <typename T>
void PackedRectangle::copy_row(int64_t row, T* values) const {
  const Place start = place_of_row(row);
  const uint32_t mask = ~0U >> (kWordBits - bits_);
  for (int64_t column = columns_.begin; column < columns_.end; ++column) {
    const Place place = place_of_column(column);
    *values++ = static_cast<T>((unit_at(start.unit + place.unit) >> (start.shift + place.shift)) & mask);
  }
}

template void PackedRectangle::copy_row(int64_t, uint8_t*) const;
template void PackedRectangle::copy_row(int64_t, uint16_t*) const;
template void PackedRectangle::copy_row(int64_t, uint32_t*) const;

// The innermost loop runs along the file's rows, in vectors. A cache line of each target row is made at once.
void PackedRectangle::repack_transposed(std::span<const int32_t> sources, Range stored_rows,
                                        int64_t row_words, uint32_t* codes) const {
  constexpr int64_t kLineWords = 16;
  const int64_t word_codes = kWordBits / bits_;
  const uint32_t mask = (1U << bits_) - 1;
  const int64_t word_count = std::ssize(sources) / word_codes;
  const int64_t count = stored_rows.size();
  std::vector<uint32_t> tile(kLineWords * count);
  for (int64_t line = 0; line < ceil_div(word_count, kLineWords); ++line) {
    const Range words = nth_run(line, kLineWords, word_count);
    for (int64_t field = 0; field < 1 << row_shift_; ++field) {
      const int64_t first_row = (stored_rows.begin << row_shift_) + field;
      const Place start = place_of_row(first_row);
      std::ranges::fill(tile, 0);
      for (int64_t i = 0; i < words.size() * word_codes; ++i) {
        const int32_t source = sources[(words.begin * word_codes) + i];
        if (source < 0) continue;
        const Place place = place_of_column(source);
        const uint32_t* __restrict from = units_.data<uint32_t>() + start.unit + place.unit;
        uint32_t* __restrict to = &tile[i / word_codes * count];
        const int down = start.shift + place.shift;
        const int up = target_shift(i % word_codes, bits_);
        for (int64_t k = 0; k < count; ++k) to[k] |= ((from[k] >> down) & mask) << up;
      }
      for (int64_t k = 0; k < count; ++k) {
        const int64_t row = first_row + (k << row_shift_);
        if (!rows_.contains(row)) continue;
        uint32_t* target = codes + ((row - rows_.begin) * row_words) + words.begin;
        for (int64_t word = 0; word < words.size(); ++word) target[word] = tile[(word * count) + k];
      }
    }
  }
}

void PackedRectangle::repack_row(std::span<const int32_t> sources, int64_t row, uint32_t* codes) const {
  const int64_t word_codes = kWordBits / bits_;
  const int64_t start = place_of_row(row).unit;
  for (; !sources.empty(); sources = sources.subspan(word_codes)) {
    uint32_t word = 0;
    for (int64_t i = 0; i < word_codes; ++i) {
      if (sources[i] < 0) continue;
      const Place place = place_of_column(sources[i]);
      word |= ((unit_at(start + place.unit) >> place.shift) & ((1U << bits_) - 1)) << target_shift(i, bits_);
    }
    *codes++ = word;
  }
}

void PackedRectangle::repack(std::span<const int32_t> sources, int64_t first_word, int64_t row_words,
                             uint32_t* codes, int threads) const {
  constexpr int64_t kBandUnits = 128;
  codes += first_word;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
  for (int64_t index = 0; index < ceil_div(stored_rows_.size(), kBandUnits); ++index) {
    const Range band = nth_run(index, kBandUnits, stored_rows_.size()).shifted(stored_rows_.begin);
    if (is_transposed_) {
      repack_transposed(sources, band, row_words, codes);
      continue;
    }
    for (int64_t row = band.begin; row < band.end; ++row) {
      repack_row(sources, row, codes + ((row - rows_.begin) * row_words));
    }
  }
}

}  // namespace shoal
