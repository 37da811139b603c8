#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "device/cuda/stream.h"

namespace shoal::cuda {

// Copies between host and GPU through two pinned buffers: the host fills one while the GPU drains the other.
// An upload waits only when both are full.
class Staging {
 public:
  explicit Staging(const Stream& stream);

  // Uploads `count` records, which `fill` writes a run at a time. A record must be far smaller than a buffer.
  void upload(int64_t count, int64_t record_bytes, void* destination,
              const std::function<void(Range records, std::byte* buffer)>& fill);
  void upload(std::span<const std::byte> source, void* destination);
  void download(const void* source, std::span<std::byte> destination);

 private:
  struct Buffer {
    Memory memory;
    Owned<cudaEvent_t, cudaEventDestroy> drained;
  };

  std::byte* take(int64_t bytes);

  const Stream& stream_;
  std::array<Buffer, 2> buffers_;  // the first is being filled
  int64_t used_ = 0;
};

}  // namespace shoal::cuda
