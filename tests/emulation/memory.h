#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/range.h"

// The GPU's memory is host memory that only the stream's operations may touch. Anything else, MPI included,
// gets a segmentation fault.

namespace shoal::emulation {

// Whole pages of poison between two that may not be touched. They cost memory only once they are written.
class GuardedMapping {
 public:
  explicit GuardedMapping(int64_t least_bytes);
  GuardedMapping(const GuardedMapping&) = delete;
  GuardedMapping& operator=(const GuardedMapping&) = delete;
  ~GuardedMapping();

  std::span<std::byte> bytes() const { return bytes_; }
  // With mprotect's flags.
  void protect(int access) const;

 private:
  std::span<std::byte> bytes_;
};

// Whether the bytes lie within one allocation.
bool is_on_gpu(const void* start, size_t bytes);

void open_gpu_memory();
void close_gpu_memory();
// While it is open.
void protect_gpu_memory(int access);

}  // namespace shoal::emulation
