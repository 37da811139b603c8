#pragma once

#include <cstdint>

#include "device/cuda/runtime.h"

namespace shoal::cuda {

// GPU memory that is taken in one piece and dealt out for good. The driver rounds every large allocation up
// to 2 MiB, which would cost a rank of a 72B model half a gigabyte.
class Reservation {
 public:
  explicit Reservation(int64_t bytes) : memory_(allocate_on_gpu(bytes)) {}

  // What does not fit is allocated on its own.
  Memory take(int64_t bytes) {
    if (bytes == 0 || used_ + bytes > memory_.size()) return allocate_on_gpu(bytes);
    const Range taken = Range{0, bytes}.shifted(used_);
    used_ = round_up(taken.end, kAlignment);
    return memory_.part(taken);
  }

 private:
  Memory memory_;
  int64_t used_ = 0;
};

}  // namespace shoal::cuda
