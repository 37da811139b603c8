#pragma once

#include <cstdint>

#include "layers/step.h"
#include "layers/token_types.h"
#include "layers/workspace.h"

namespace shoal {

// A step's numbers on the device. They are uploaded before its first operation, to addresses that depend on
// its sizes alone, so that a CUDA graph of one step can run another.
struct DeviceStep {
  // The rows beyond the step's own, up to `rows`, are padding and are all sampled. `max_pages` bounds the
  // page table of any step.
  static DeviceStep upload(const Step& step, int64_t rows, int64_t max_pages, Workspace::Frame& frame);

  int64_t rows = 0;
  const int32_t* token_ids = nullptr;
  const RotaryPosition* positions = nullptr;
  const int32_t* cache_slots = nullptr;
  PagedBatch batch;
  int64_t sample_count = 0;
  const int32_t* sampled_rows = nullptr;
  TokenTypes types;
  TokenTypes sampled_types;  // of the sampled rows alone
};

}  // namespace shoal
