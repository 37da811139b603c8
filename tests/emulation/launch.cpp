// The limits on a kernel's launch.

#include <map>
#include <string>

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

// With its template arguments, and without namespaces.
std::string kernel_name(std::string_view caller) {
  const size_t start = caller.find(" = ") + 3;
  std::string name(caller.substr(start, caller.find_first_of(";]", start) - start));
  for (const std::string_view scope : {"shoal::", "cuda::", "{anonymous}::", "<unnamed>::"}) {
    for (size_t at = name.find(scope); at != std::string::npos; at = name.find(scope)) {
      name.erase(at, scope.size());
    }
  }
  return name;
}

}  // namespace

cudaError_t allow_shared_bytes(const void* kernel, int bytes) {
  if (bytes > max_shared_bytes()) return cudaErrorInvalidValue;
  allowed_shared_bytes[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t launch(std::string_view caller, const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> thread) {
  const dim3& block = config.blockDim;
  if (!is_possible(config.gridDim) || block.x == 0 || block.x > kMaxThreads) {
    return cudaErrorInvalidConfiguration;
  }
  require(block.x % kLanes == 0 && block.y == 1 && block.z == 1, "only rows of whole warps are emulated");
  if (config.dynamicSmemBytes > allowed_shared_bytes.try_emplace(kernel, kDefaultSharedBytes).first->second) {
    return cudaErrorInvalidValue;
  }
  require(config.numAttrs == 0 || compute_capability() >= 90, "a dependent launch on a GPU that has none");
  config.stream->enqueue_kernel(kernel_name(caller) + (config.numAttrs > 0 ? ", dependent" : ""),
                                [config, thread = std::move(thread)] { run_grid(config, thread); });
  return cudaSuccess;
}

}  // namespace shoal::emulation
