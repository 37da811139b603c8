#pragma once

#include <memory>
#include <string>

#include "cluster/backends/backend.h"

// The CUDA and NCCL code is a library of its own, so that the program starts without them.

namespace shoal {

inline constexpr const char* kCudaLibrary = "libshoal_cuda.so";
// Names a library to use in its place.
inline constexpr const char* kCudaLibraryVariable = "SHOAL_CUDA_LIBRARY";

// Opens the GPU of the node's rank number `local_rank`, or throws an InputError that says why not.
std::unique_ptr<GpuBackend> open_cuda_backend(int local_rank);

// The same with a given library, which is sought in the `lib` beside the program's `bin` first.
std::unique_ptr<GpuBackend> open_cuda_backend(int local_rank, const std::string& library);

}  // namespace shoal
