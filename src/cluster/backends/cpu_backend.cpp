#include "cluster/backends/backend.h"
#include "device/cpu/cpu_device.h"

namespace shoal {
namespace {

class CpuBackend final : public Backend {
 public:
  std::unique_ptr<Device> make_device(const DeviceOptions& options) override {
    return make_cpu_device(options);
  }
  std::unique_ptr<Communicator> connect(std::unique_ptr<Communicator> host_group) override {
    return host_group;
  }
};

}  // namespace

std::unique_ptr<Backend> open_cpu_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace shoal
