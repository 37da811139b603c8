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
  // page table of any step. For a CUDA graph, empty sequences also make up as many as there are rows.
  static DeviceStep upload(const Step& step, int64_t rows, int64_t max_pages, bool is_for_graph,
                           Workspace::Frame& frame);

  int64_t rows = 0;
  bool has_images = false;
  const int32_t* token_ids = nullptr;
  const RotaryPosition* positions = nullptr;
  const int32_t* cache_slots = nullptr;
  PagedBatch batch;
  int64_t sample_count = 0;
  const int32_t* sampled_rows = nullptr;
  TokenTypes types;
  TokenTypes sampled_types;  // of the sampled rows alone
  RowAdapters adapters;
  RowAdapters sampled_adapters;
};

// Makes a step's copies within `slots` of so many bytes each.
inline void copy_slots(Device& device, const std::vector<CacheCopy>& copies, const Memory& slots,
                       int64_t bytes) {
  for (const CacheCopy copy : copies) {
    device.copy(slots.data() + (copy.from * bytes), bytes, slots.data() + (copy.to * bytes));
  }
}

}  // namespace shoal
