#pragma once

#include <cstdint>
#include <vector>

#include "layers/step.h"
#include "models/cogwam/config.h"

// Where flow matching starts, and the steps that it takes.

namespace shoal::policy {

// What `torch.randn(count)` gives on a CPU after `torch.manual_seed(seed)`, for 16 values or more.
std::vector<float> normal_noise(uint64_t seed, int64_t count);

// `fast` rounds times and steps to bfloat16, as the policy's training and its own server do.
std::vector<ActionInput::FlowStep> flow_schedule(const cogwam::FlowConfig& flow, int64_t steps,
                                                 Precision precision);

}  // namespace shoal::policy
