#pragma once

#include <cstdint>

#include "engine/coordinator.h"

namespace shoal::bench {

struct Load {
  int64_t requests = 1;
  int64_t prompt_tokens = 0;
  int64_t decoded_tokens = 0;  // of each request, after its first
};

struct Timing {
  double prefill_seconds = 0;  // until every request has its first token
  double decode_rate = 0;      // of all requests from then on, in tokens per second
};

// Runs the requests together, greedily.
Timing time_requests(const Load& load, const Frontend& frontend, Coordinator& coordinator);

}  // namespace shoal::bench
