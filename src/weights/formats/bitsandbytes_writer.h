#pragma once

#include <string>
#include <vector>

#include "weights/checkpoint.h"
#include "weights/safetensors_writer.h"
#include "weights/storage.h"

// 4-bit checkpoints that bitsandbytes and transformers load.

namespace shoal {

// Every tensor of a 16- or 32-bit checkpoint: the decoder's matrices quantized, and the others as they are.
// The checkpoint must outlive the result.
std::vector<TensorGroup> quantize_tensors(const Checkpoint& checkpoint, const TensorTable& table,
                                          const Quantization& quantization, int threads);

// `config` for a checkpoint whose decoder matrices are quantized. `others` are tensors beyond the table's.
JsonObject with_quantization(const JsonObject& config, const TensorTable& table,
                             const Quantization& quantization, const std::vector<std::string>& others = {});

}  // namespace shoal
