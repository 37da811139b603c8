#pragma once

#include <string>
#include <vector>

#include "weights/checkpoint.h"
#include "weights/safetensors_writer.h"
#include "weights/storage.h"

// 4-bit checkpoints that bitsandbytes and transformers load.

namespace shoal {

// The value of each 8-bit scale code, ascending.
const std::vector<float>& nested_codebook();

// The JSON of a matrix's state tensor. Its length does not depend on `nested_offset`.
std::string describe_state(const Shape& shape, DType dtype, const Quantization& quantization,
                           float nested_offset);

// Every tensor of a 16- or 32-bit checkpoint: the decoder's matrices quantized, and the others as they are.
// The checkpoint must outlive the result.
std::vector<TensorGroup> quantize_tensors(const Checkpoint& checkpoint, const TensorTable& table,
                                          const Quantization& quantization, int threads);

// `config` for a checkpoint whose decoder matrices are quantized. `others` are tensors beyond the table's.
JsonObject with_quantization(const JsonObject& config, const TensorTable& table,
                             const Quantization& quantization, const std::vector<std::string>& others = {});

}  // namespace shoal
