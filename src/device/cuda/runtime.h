#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <memory>
#include <source_location>
#include <string>
#include <type_traits>

#include "base/memory.h"

// The CUDA runtime, with exceptions and ownership.

namespace shoal::cuda {

// Of what cudaMalloc returns, and so of every buffer that is cut from it.
inline constexpr int64_t kAlignment = 256;

// Throws unless `status` is success: an InputError if the GPU is full, an Interruption if it is broken.
void check(cudaError_t status, const std::source_location& where = std::source_location::current());

template <auto kRelease>
struct Releaser {
  void operator()(auto handle) const { kRelease(handle); }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

// Uninitialised.
Memory allocate_on_gpu(int64_t bytes);
Memory allocate_pinned(int64_t bytes);

struct Gpu {
  // Makes the GPU of the node's rank number `local_rank` this thread's, or throws an InputError.
  static Gpu select(int local_rank);

  int index = 0;
  cudaDeviceProp properties = {};
};

}  // namespace shoal::cuda
