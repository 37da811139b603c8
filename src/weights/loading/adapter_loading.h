#pragma once

#include <optional>
#include <vector>

#include "device/device.h"
#include "weights/loading/source.h"

namespace shoal {

// A table of factors on a device, with the memory that it points to.
struct LoraWeights {
  LoraTable table;
  std::vector<Memory> memory;
};

// All adapters' factors for a rank's slices of some fused matrices; absent if none adapts them. A is cut like
// a matrix's columns, and B like its rows.
std::optional<LoraWeights> load_lora(const RankShard& share, const std::vector<TensorId>& ids,
                                     Device& device);

// The slice of an embedding or a head, with the rows that an adapter has trained.
Matrix with_trained_tokens(const RankShard& share, TensorId id, Matrix slice);

}  // namespace shoal
