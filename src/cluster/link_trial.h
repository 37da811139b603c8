#pragma once

#include <functional>
#include <memory>

#include "cluster/hardware.h"

// NCCL makes its connections at their first use, and one that never moves reports no error. Links are
// therefore tried at the start, when a failure can only be a fault of the set-up.

namespace shoal {

// Collective. Runs transfers with a deadline. If they fail on any rank, all ranks end with the likeliest
// cause. On CPUs it just runs them.
void try_links(Job& job, const Hardware& hardware, const std::function<void()>& transfers);

// Collective. Job::split on the device's memory.
std::unique_ptr<Communicator> connect_devices(Job& job, const Hardware& hardware, int color, int key = 0);

// Collective. Tries a rank's groups on known values, in messages of one row and of many.
void check_groups(Job& job, const Hardware& hardware, GpuDevice& gpu, Communicator& tensor_group,
                  Communicator& pipeline, int64_t row_values);

}  // namespace shoal
