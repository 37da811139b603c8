#pragma once

#include <memory>

#include "device/cpu/kernels.h"
#include "device/device.h"
#include "shoal/options.h"

namespace shoal {

std::unique_ptr<Device> make_cpu_device(Precision precision, int threads,
                                        cpu::Kernels kernels = cpu::best_kernels());

}  // namespace shoal
