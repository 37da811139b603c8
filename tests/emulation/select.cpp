// Linked into a program, this makes the emulation its CUDA library.

#include <cstdlib>

#include "cluster/backends/cuda_library.h"

namespace {

[[maybe_unused]] const int is_selected =
    setenv(shoal::kCudaLibraryVariable, "libshoal_cuda_emulated.so", /*overwrite=*/1);

}  // namespace
