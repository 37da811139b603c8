// The entry point of the CUDA library.

#include <cstring>

#include "base/error.h"
#include "base/version.h"
#include "cluster/backends/backend.h"
#include "cluster/collectives/nccl/nccl_communicator.h"
#include "cluster/collectives/nccl/nccl_group.h"
#include "device/cuda/cuda_device.h"

namespace shoal::cuda {
namespace {

class CudaBackend final : public GpuBackend {
 public:
  explicit CudaBackend(int local_rank) : gpu_(Gpu::select(local_rank)) {}

  GpuState state() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    GpuState state = {.free_bytes = static_cast<int64_t>(free), .total_bytes = static_cast<int64_t>(total)};
    check(cudaGetDeviceCount(&state.visible_gpus));
    std::string_view(gpu_.properties.name).copy(state.name.data(), state.name.size() - 1);
    std::memcpy(state.uuid.data(), &gpu_.properties.uuid, state.uuid.size());
    return state;
  }

  std::unique_ptr<GpuDevice> make_gpu_device(const DeviceOptions& options) override {
    return cuda::make_device(gpu_, stream_, options);
  }
  std::unique_ptr<Communicator> connect(std::unique_ptr<Communicator> host_group) override {
    return make_communicator(*host_group, stream_);
  }
  void set_patience(double seconds, bool is_trial) override { stream_.set_patience(seconds, is_trial); }
  void abort() override { abort_groups(stream_); }
  void interrupt() override { stream_.interrupt(); }

 private:
  Gpu gpu_;
  Stream stream_;
};

}  // namespace

extern "C" __attribute__((visibility("default"))) OpenGpu shoal_open_gpu;

void shoal_open_gpu(const char* program_version, int local_rank, std::unique_ptr<GpuBackend>& opened) {
  if (std::strcmp(program_version, version()) != 0) {
    fail("the CUDA library is of Shoal {}, and this is {}", version(), program_version);
  }
  opened = std::make_unique<CudaBackend>(local_rank);
}

}  // namespace shoal::cuda
