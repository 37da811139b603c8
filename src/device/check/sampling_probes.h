#pragma once

#include <vector>

#include "device/check/harness.h"

namespace shoal::check {

// For a shard of so many logits. `segment` is that of Device::log_sum_exps, or 0 if that is not used.
std::vector<Probe> sampling_probes(int64_t logits, int64_t segment);

}  // namespace shoal::check
