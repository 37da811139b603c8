#pragma once

#include <memory>

#include "cluster/collectives/communicator.h"
#include "device/cuda/stream.h"

namespace shoal::cuda {

// Collective. The ranks of `host_group`, on GPU memory and on `stream`. No call waits for the GPU.
std::unique_ptr<Communicator> make_communicator(Communicator& host_group, Stream& stream);

}  // namespace shoal::cuda
