// The limits on a kernel's launch.

#include <map>

#include "emulation/block.h"
#include "emulation/machine.h"
#include "emulation/stream.h"

namespace shoal::emulation {
namespace {

constexpr size_t kDefaultSharedBytes = 48 << 10;

std::map<const void*, size_t> allowed_shared_bytes;

bool is_possible(const dim3& grid) {
  constexpr unsigned kMaxX = 0x7FFFFFFF;
  constexpr unsigned kMaxYOrZ = 65535;
  return grid.x > 0 && grid.y > 0 && grid.z > 0 && grid.x <= kMaxX && grid.y <= kMaxYOrZ &&
         grid.z <= kMaxYOrZ;
}

}  // namespace

cudaError_t allow_shared_bytes(const void* kernel, int bytes) {
  if (bytes > kMaxSharedBytes) return cudaErrorInvalidValue;
  allowed_shared_bytes[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  const dim3& block = config.blockDim;
  if (!is_possible(config.gridDim) || block.x == 0 || block.x > kMaxThreads) {
    return cudaErrorInvalidConfiguration;
  }
  require(block.x % kLanes == 0 && block.y == 1 && block.z == 1, "only rows of whole warps are emulated");
  if (config.dynamicSmemBytes > allowed_shared_bytes.try_emplace(kernel, kDefaultSharedBytes).first->second) {
    return cudaErrorInvalidValue;
  }
  config.stream->enqueue_work([config, thread = std::move(thread)] { run_grid(config, thread); });
  return cudaSuccess;
}

}  // namespace shoal::emulation
