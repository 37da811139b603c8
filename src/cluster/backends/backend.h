#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "cluster/collectives/communicator.h"
#include "device/device_options.h"
#include "device/gpu_device.h"

namespace shoal {

// A kind of hardware: the device, and the communicators that move its memory. It must outlive what it makes,
// and all of it belongs to the thread that opened it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::unique_ptr<Device> make_device(const DeviceOptions& options) = 0;
  // Collective. The same ranks, on the device's memory.
  virtual std::unique_ptr<Communicator> connect(std::unique_ptr<Communicator> host_group) = 0;
  // After a failure, gives up the transfers under way. The process must then exit.
  virtual void abort() {}
  // The one call that other threads may make. Waits for transfers then throw an Interruption.
  virtual void interrupt() {}
};

struct GpuState {
  std::array<char, 16> uuid = {};
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
  int visible_gpus = 0;  // to this rank
  std::array<char, 64> name = {};
};

class GpuBackend : public Backend {
 public:
  virtual GpuState state() const = 0;

  std::unique_ptr<Device> make_device(const DeviceOptions& options) final { return make_gpu_device(options); }
  virtual std::unique_ptr<GpuDevice> make_gpu_device(const DeviceOptions& options) = 0;

  // How long any wait for another GPU may take; 0 is for ever. In a trial, a link that fails has been set up
  // wrongly, which is an InputError.
  virtual void set_patience(double seconds, bool is_trial) = 0;
};

std::unique_ptr<Backend> open_cpu_backend();

// What a CUDA library exports, as shoal_open_gpu. It throws an InputError that says why there is no GPU.
using OpenGpu = void(const char* program_version, int local_rank, std::unique_ptr<GpuBackend>& opened);

}  // namespace shoal
