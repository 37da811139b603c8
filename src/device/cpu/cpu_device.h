#pragma once

#include <memory>

#include "device/cpu/kernels.h"
#include "device/device.h"
#include "device/device_options.h"

namespace shoal {

std::unique_ptr<Device> make_cpu_device(const DeviceOptions& options,
                                        cpu::Kernels kernels = cpu::best_kernels());

}  // namespace shoal
