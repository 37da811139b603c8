#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weights/formats/format.h"
#include "weights/formats/packed_array.h"

namespace shoal {

// The stored tensors of a matrix whose values are (code - zero point) * scale, with those two for each group
// of a row's inputs.
struct GroupedLayout {
  // What the stored zero points are.
  enum Zeros : uint8_t {
    codes_of_zero,
    signed_levels,   // less the middle code
    less_one,        // each modulo the number of codes
    words_less_one,  // subtracted from whole words, so that a zero has borrowed from its neighbour
  };

  // Unpacked and with rows of outputs, for a format to name and to change.
  GroupedLayout(const TensorSpec& tensor, const Quantization& quantization);

  // All but the two small ones.
  std::vector<PackedArray> arrays() const;

  PackedArray codes;
  PackedArray scales;
  std::optional<PackedArray> zero_points;
  Zeros zeros = codes_of_zero;
  bool is_symmetric = false;  // by the configuration, although zero points are stored
  // These two are the names of tensors, or empty.
  std::string groups;  // I32: each input's group
  std::string shape;   // I64: the outputs and the inputs
};

// The inputs sorted by group. Throws if the groups are not those of `quantization`.
std::vector<int32_t> read_input_order(const Checkpoint& checkpoint, const GroupedLayout& layout,
                                      const Quantization& quantization);

// The headers must have been checked.
PieceReader open_grouped(const Checkpoint& checkpoint, const GroupedLayout& layout,
                         const Quantization& quantization, int threads);

}  // namespace shoal
