#pragma once

#include <cstdint>

#include "core/memory.h"

namespace shoal::bench {

// How fast threads can merely read memory, which is the ceiling for decoding.
class BandwidthProbe {
 public:
  static constexpr int64_t kBytes = int64_t{1} << 30;

  BandwidthProbe();

  // Reads it all once, in four streams per thread, and returns a checksum.
  uint64_t read(int threads) const;

 private:
  Memory memory_;
};

}  // namespace shoal::bench
