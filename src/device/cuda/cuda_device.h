#pragma once

#include <memory>

#include "device/cuda/stream.h"
#include "device/device.h"
#include "device/device_options.h"

namespace shoal::cuda {

std::unique_ptr<Device> make_device(const Gpu& gpu, Stream& stream, const DeviceOptions& options);

}  // namespace shoal::cuda
