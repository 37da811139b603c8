#pragma once

#include <cstdint>
#include <optional>

#include "core/step.h"
#include "plan/plan.h"

namespace shoal {

// The rows to which a step of single, sampled tokens is padded, so that a few recordings serve every batch.
// Any other step has none. Recording is collective, and this pure function makes all ranks agree.
std::optional<int64_t> decode_bucket(const Step& step, const Limits& limits);

}  // namespace shoal
