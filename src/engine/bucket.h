#pragma once

#include <cstdint>
#include <optional>

#include "cluster/placement/plan.h"
#include "layers/step.h"

namespace shoal {

// The rows to which a step of decoded and draft tokens, which are all sampled, is padded, so that a few CUDA
// graphs serve every batch. Any other step has none. Capturing one is collective, and this pure function
// makes all ranks agree.
std::optional<int64_t> decode_bucket(const Step& step, const Limits& limits);

}  // namespace shoal
