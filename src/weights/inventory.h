#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weights/checkpoint.h"
#include "weights/formats/format.h"
#include "weights/storage.h"
#include "weights/tensor_table.h"

namespace shoal {

// A checkpoint held against the tensors that its configuration implies.
struct Inventory {
  std::shared_ptr<const WeightFormat> format;
  std::vector<Storage> storage;         // by TensorId
  std::vector<std::string> missing;     // names
  std::vector<std::string> unexpected;  // names; transformers leaves them out too
  std::vector<std::string> misshapen;   // messages
};

// Uses the shards' headers where it can, else the index's names, else the configuration. `quantize` applies
// to the decoder matrices that are not quantized already.
Inventory take_inventory(const Checkpoint& checkpoint, const TensorTable& table,
                         std::optional<QuantType> quantize = std::nullopt);

// What config.json alone implies.
DType configured_dtype(const JsonObject& config);
std::vector<Storage> configured_storage(const Checkpoint& checkpoint, const TensorTable& table);

// The stored tensors that make one of the table, quantized or not.
std::vector<StoredPart> stored_parts(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                     const Storage& storage);

// Those of the unexpected tensors that checkpoints are not known to carry in vain, and whose names hold none
// of `spare_parts`.
std::vector<std::string> surprising_tensors(const Inventory& inventory,
                                            std::vector<std::string> spare_parts = {});

// Throws the first missing or misshapen tensor.
void require_complete(const Checkpoint& checkpoint, const Inventory& inventory);

}  // namespace shoal
