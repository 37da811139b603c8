#pragma once

#include <cstdint>

#include "base/memory.h"

namespace shoal {

// Has threads merely read host memory, whose speed is the ceiling for decoding. It reads all once, in four
// streams per thread, and returns a checksum.
uint64_t read_plainly(const Memory& memory, int threads);

}  // namespace shoal
