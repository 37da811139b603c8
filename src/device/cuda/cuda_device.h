#pragma once

#include <memory>

#include "device/cuda/stream.h"
#include "device/device_options.h"
#include "device/gpu_device.h"

namespace shoal::cuda {

std::unique_ptr<GpuDevice> make_device(const Gpu& gpu, Stream& stream, const DeviceOptions& options);

}  // namespace shoal::cuda
