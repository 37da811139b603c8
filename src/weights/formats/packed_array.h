#pragma once

#include <functional>
#include <span>
#include <string>

#include "weights/checkpoint.h"
#include "weights/safetensors_writer.h"

namespace shoal {

// How a stored tensor holds an array of [rows][columns], whose rows are a matrix's outputs.
struct PackedArray {
  // The axis along which neighbours share a 32-bit word, the first in its lowest bits.
  enum Packing : uint8_t {
    none,
    columns,
    rows,
    interleaved_rows,  // a word has rows 0, 2, 4, 6, 1, 3, 5, 7
  };

  TensorEntry entry() const;
  void store_transposed(std::string stored_name, Packing stored_packing) {
    name = std::move(stored_name);
    packing = stored_packing;
    is_transposed = true;
  }

  std::string name;
  std::string dtype = "I32";
  int64_t bits = 0;  // of an element
  int64_t row_count = 0;
  int64_t column_count = 0;
  Packing packing = none;
  bool is_transposed = false;  // stored as [columns][rows]
};

// Reads a rectangle of an array, and of its file no more than that.
class PackedRectangle {
 public:
  PackedRectangle(const PackedArray& array, const StoredTensor& stored, Range rows, Range columns);

  // Copies the bits of a row's elements, each into a T.
  template <typename T>
  void copy_row(int64_t row, T* values) const;
  // Fills word `first_word + j` of each row of `codes` with the columns from sources[j * n] on, where a word
  // holds n codes in the kernels' order. A negative source gives a zero.
  void repack(std::span<const int32_t> sources, int64_t first_word, int64_t row_words, uint32_t* codes,
              int threads) const;

  // Calls change(word) for all that it holds, if it is packed.
  void change_words(const std::function<uint32_t(uint32_t)>& change);

 private:
  // Of an element, as the sum of its row's and its column's.
  struct Place {
    int64_t unit = 0;
    int shift = 0;
  };

  Place place_of_row(int64_t row) const;
  Place place_of_column(int64_t column) const;
  uint32_t unit_at(int64_t index) const;
  void repack_transposed(std::span<const int32_t> sources, Range stored_rows, int64_t row_words,
                         uint32_t* codes) const;
  void repack_row(std::span<const int32_t> sources, int64_t row, uint32_t* codes) const;

  PackedArray::Packing packing_;
  int bits_;
  int64_t unit_bytes_;  // of a stored element
  int row_shift_;       // these two are log2 of the rows and of the columns that share one
  int column_shift_;
  Range rows_;
  Range columns_;
  Range stored_rows_;
  Range stored_columns_;
  int64_t row_stride_ = 1;
  int64_t column_stride_ = 1;
  bool is_transposed_;
  Memory units_;
};

// From the order of a packed word to that of the kernels.
void swap_nibbles(std::span<uint8_t> codes);

}  // namespace shoal
