#include "support/backends.h"

#include <cstdlib>

#include "cluster/backends/cuda_library.h"

namespace shoal::testing {

std::string name_of(BackendKind kind) {
  if (kind == BackendKind::cpu) return "Cpu";
  return kind == BackendKind::emulated ? "Emulated" : "Gpu";
}

std::unique_ptr<Backend> open_backend(BackendKind kind) {
  if (kind == BackendKind::cpu) return open_cpu_backend();
  int local_rank = 0;
  for (const char* name : {"SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK"}) {
    if (const char* number = std::getenv(name)) local_rank = std::stoi(number);
  }
  return kind == BackendKind::gpu ? open_cuda_backend(local_rank)
                                  : open_cuda_backend(local_rank, "libshoal_cuda_emulated.so");
}

}  // namespace shoal::testing
