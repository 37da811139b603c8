#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "device/matrix.h"
#include "shoal/precision.h"

namespace shoal {

class WeightFormat;

struct Quantization {
  // The blocks of a codebook run over the flattened tensor. Those of the others end with their row.
  bool has_codebook() const { return codes == CodeType::codebook4; }
  // Of the scales that kernels see.
  int64_t span() const { return has_codebook() ? span_of(block_size) : block_size; }
  int64_t scale_bytes() const { return nested ? 1 : size_of(scale_dtype); }
  // Of a matrix with so many inputs: the values from the start of one row's blocks to the next one's.
  int64_t row_length(int64_t inputs) const {
    return has_codebook() ? inputs : round_up(inputs, kBlockValues);
  }
  // Its kernels' form, without any values.
  BlockScales form() const;
  // Such as "nf4" or "int8".
  std::string_view code_name() const;
  // For people, such as "int4, groups of 128, zero points".
  std::string describe() const;

  QuantType type = QuantType::nf4;    // of a codebook
  bool nested = false;                // the scales are quantized too
  int64_t block_size = kBlockValues;  // inputs that share a scale, or kWholeRow
  CodeType codes = CodeType::codebook4;
  DType scale_dtype = DType::f32;
  bool has_zero_points = false;
  bool is_reordered = false;  // a group's inputs are scattered, so ranks hold and split them sorted by group
  int64_t block_rows = 1;     // outputs that share a stored scale, or kWholeRow; ranks hold one for each
  bool is_repacked = false;   // its codes are not stored as kernels read them, and so cannot be mapped
  bool is_mxfp4 = false;      // a codebook in place of `type`, whose nested scales are powers of two
};

inline constexpr Quantization kMxfp4 = {
    .nested = true, .block_size = 32, .is_repacked = true, .is_mxfp4 = true};

std::string_view name_of(CodeType codes);

// The form in which ranks hold one tensor of the table, and where they read it.
struct Storage {
  // It must be quantized.
  const Quantization& quantized() const;
  bool is_reordered() const { return quantization && quantization->is_reordered; }

  DType dtype = DType::f32;  // if not quantized
  std::optional<Quantization> quantization;
  std::vector<std::string> files;  // empty if only the configuration is known
  bool is_quantized_at_load = false;
  std::shared_ptr<const WeightFormat> format;  // null unless shards store it quantized
  std::vector<int64_t> lora_ranks;             // by adapter; empty if none adapts it
  DType lora_dtype = DType::f32;
};

}  // namespace shoal
