#pragma once

#include <cstdint>
#include <vector>

#include "weights/checkpoint.h"
#include "weights/safetensors_writer.h"
#include "weights/storage.h"
#include "weights/tensor_table.h"

namespace shoal {

// Random weights for a tensor table, side tensors included, scaled so that activations stay near 1.
// The same seed gives the same bytes. The checkpoint need hold only a configuration.
std::vector<TensorGroup> random_tensors(const Checkpoint& checkpoint, const TensorTable& table,
                                        const std::vector<Storage>& storage, uint64_t seed);

}  // namespace shoal
