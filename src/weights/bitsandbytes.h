#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weights/checkpoint.h"
#include "weights/storage.h"

namespace shoal {

// bitsandbytes stores a 4-bit matrix as packed codes under its own name, and side tensors under these.
struct SideTensorNames {
  SideTensorNames(const std::string& weight, const Quantization& quantization);

  std::vector<std::string> all() const;

  std::string state;  // JSON: the true shape, the block size, the nested offset
  std::string codebook;
  std::string scales;
  std::string nested_codebook;  // these two are empty unless nested
  std::string group_scales;
};

// A 4-bit matrix. Its blocks run over the flattened rows.
struct QuantizedTensor {
  struct Nesting {
    StoredTensor codebook;
    StoredTensor group_scales;
    float offset = 0;
    int64_t group_size = 0;
  };

  StoredTensor codes;   // whatever dtype the header claims, these are raw bytes
  StoredTensor scales;  // F32, or U8 if nested
  Codebook codebook = {};
  int64_t block_size = 0;
  std::optional<Nesting> nesting;
};

// Decided from names and headers alone. Absent for an ordinary tensor.
std::optional<Quantization> find_quantization(const Checkpoint& checkpoint, const TensorSpec& tensor);

// Of an F32 [16] tensor.
Codebook read_codebook(const StoredTensor& stored);

// Reads the matrix's state, and checks it and the side tensors against `tensor`.
QuantizedTensor open_quantized(const Checkpoint& checkpoint, const TensorSpec& tensor,
                               const Quantization& quantization);

// What config.json's quantization_config says of `tensor`, for folders without a tensor list.
std::optional<Quantization> configured_quantization(const JsonObject& config, const TensorSpec& tensor);

}  // namespace shoal
