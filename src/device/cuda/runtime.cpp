#include "device/cuda/runtime.h"

#include <stdexcept>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"

namespace shoal::cuda {
namespace {

constexpr int kOldestArchitecture = 8;  // for bfloat16 tensor cores and asynchronous copies

void require(cudaError_t status, const std::string& what) {
  if (status != cudaSuccess) fail("{}: {}", what, cudaGetErrorString(status));
}

}  // namespace

void check(cudaError_t status, const std::source_location& where) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears it, or cuBLAS would report it again
  if (status == cudaErrorMemoryAllocation) {
    fail("the GPU is out of memory; lower --gpu-memory-utilization, or use more GPUs");
  }
  if (status == cudaErrorNoKernelImageForDevice) {
    fail("this build has no code for this GPU; add its architecture to CMAKE_CUDA_ARCHITECTURES");
  }
  if (status == cudaErrorECCUncorrectable || status == cudaErrorNvlinkUncorrectable) {
    throw Interruption(fmt::format("the GPU has failed: {}", cudaGetErrorString(status)));
  }
  throw std::logic_error(fmt::format("{}:{}: CUDA: {}", Path(where.file_name()).filename().string(),
                                     where.line(), cudaGetErrorString(status)));
}

Memory allocate_on_gpu(int64_t bytes) {
  if (bytes == 0) return {};
  void* start = nullptr;
  check(cudaMalloc(&start, bytes));
  return {{static_cast<std::byte*>(start), Releaser<cudaFree>()}, bytes};
}

Memory allocate_pinned(int64_t bytes) {
  void* start = nullptr;
  require(cudaHostAlloc(&start, bytes, cudaHostAllocDefault),
          fmt::format("cannot pin {} of host memory", format_bytes(bytes)));
  return {{static_cast<std::byte*>(start), Releaser<cudaFreeHost>()}, bytes};
}

Gpu Gpu::select(int local_rank) {
  int count = 0;
  require(cudaGetDeviceCount(&count), fmt::format("CUDA {} cannot start", CUDART_VERSION / 1000));
  expect(count > 0, "an error where there is no GPU");
  // A launcher that gives each rank a GPU of its own shows it only that one.
  Gpu gpu = {.index = local_rank % count};
  const std::string name = fmt::format("GPU {}", gpu.index);
  require(cudaGetDeviceProperties(&gpu.properties, gpu.index), name);
  if (gpu.properties.major < kOldestArchitecture) {
    fail("{} ({}) has compute capability {}.{}, and Shoal needs {}.0", name, gpu.properties.name,
         gpu.properties.major, gpu.properties.minor, kOldestArchitecture);
  }
  require(cudaSetDevice(gpu.index), name);
  return gpu;
}

}  // namespace shoal::cuda
