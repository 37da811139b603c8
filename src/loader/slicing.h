#pragma once

#include <vector>

#include "checkpoint/checkpoint.h"
#include "core/matrix.h"
#include "core/storage.h"
#include "core/tensor_table.h"

namespace shoal {

// Reads any slice of a matrix into host memory, exactly and in the form that `storage` names. If that is
// 4-bit and the file's is not, it is quantized on `threads` threads, to the same codes whatever the slice.
Matrix read_matrix(const Checkpoint& checkpoint, const TensorSpec& tensor, const Storage& storage,
                   const Slice& slice, int threads);

std::vector<float> read_floats(const Checkpoint& checkpoint, const TensorSpec& tensor, const Slice& slice);

}  // namespace shoal
