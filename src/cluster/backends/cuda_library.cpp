#include "cluster/backends/cuda_library.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "base/version.h"

namespace shoal {
namespace {

// Beside libshoal.so, or in the lib folder beside the program's.
Path locate(const std::string& library) {
  Dl_info holder = {};
  if (dladdr(reinterpret_cast<void*>(&locate), &holder) != 0 && holder.dli_fname != nullptr) {
    const Path file = holder.dli_fname;
    if (file.filename().string().starts_with("libshoal.so")) return file.parent_path() / library;
  }
  std::error_code ignored;
  const Path program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  const Path beside = program.parent_path().parent_path() / "lib" / library;
  return path_exists(beside) ? beside : Path(library);
}

}  // namespace

std::unique_ptr<GpuBackend> open_cuda_backend(int local_rank) {
  if (const char* chosen = std::getenv(kCudaLibraryVariable); chosen != nullptr && *chosen != 0) {
    return open_cuda_backend(local_rank, chosen);
  }
  // Asked first, because merely loading cuBLAS and NCCL costs a rank 150 MB.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) fail("there is no NVIDIA driver (libcuda.so.1)");
  return open_cuda_backend(local_rank, kCudaLibrary);
}

std::unique_ptr<GpuBackend> open_cuda_backend(int local_rank, const std::string& library) {
  // In a CUDA graph, NCCL would otherwise pin all of the allocation that holds a transfer's few kilobytes.
  setenv("NCCL_GRAPH_REGISTER", "0", /*overwrite=*/0);
  const Path path = locate(library);
  // Never closed: exceptions and deleters made inside it outlive the back end.
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    fail("cannot load {} ({}); {}", library, dlerror(),
         path_exists(path) ? "put the folders of cuBLAS and NCCL on LD_LIBRARY_PATH"
                           : "it is built where CMake finds nvcc and NCCL");
  }
  auto* open = reinterpret_cast<OpenGpu*>(dlsym(handle, "shoal_open_gpu"));
  if (open == nullptr) fail("{} is not Shoal's CUDA library", path.string());
  std::unique_ptr<GpuBackend> backend;
  open(version(), local_rank, backend);
  return backend;
}

}  // namespace shoal
