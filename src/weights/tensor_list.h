#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/file.h"
#include "weights/tensor_table.h"

namespace shoal {

// Names of tensors, with their shapes if the list has them.
using TensorList = std::map<std::string, std::optional<Shape>>;

// JSON in any of these forms: a shard index; [{"name": ..., "shape": [...]}]; {name: [dtype, shape]}; or
// a name map, {stored name: usual name}.
TensorList read_tensor_list(const Path& file);

}  // namespace shoal
