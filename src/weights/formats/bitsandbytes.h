#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weights/formats/format.h"

namespace shoal {

// It reads its settings from the checkpoint, and finds its tensors even where those are missing.
std::shared_ptr<const WeightFormat> make_bitsandbytes();

// bitsandbytes stores a 4-bit matrix as packed codes under its own name, and side tensors under these.
struct SideTensorNames {
  SideTensorNames(const std::string& weight, const Quantization& quantization);

  std::string state;  // JSON: the true shape, the block size, the nested offset
  std::string codebook;
  std::string scales;
  std::string nested_codebook;  // these two are empty unless nested
  std::string group_scales;
};

// The value of each 8-bit scale code, ascending.
const std::vector<float>& nested_codebook();

// The JSON of a matrix's state tensor. Its length does not depend on `nested_offset`.
std::string describe_state(const Shape& shape, DType dtype, const Quantization& quantization,
                           float nested_offset);

// Of an F32 [16] tensor.
Codebook read_codebook(const StoredTensor& stored);

}  // namespace shoal
