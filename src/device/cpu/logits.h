#pragma once

#include <span>

#include "device/cpu/kernels.h"

namespace shoal::cpu {

// One row of Device::summarize_logits.
LogitSummary summarize_row(const Kernels& kernels, std::span<const float> logits, int64_t first_token,
                           const LogitQuery& query, std::span<Candidate> best);

}  // namespace shoal::cpu
