#pragma once

#include <functional>
#include <string>

#include "device/device.h"
#include "device/kernel_choices.h"

namespace shoal {

// A device whose kernels can be tried out, timed and replaced.
class GpuDevice : public Device {
 public:
  // All that tuning depends on: the card, the driver and the libraries.
  virtual std::string identity() const = 0;
  // Whether the card and the build can do it at all.
  virtual bool offers(FastPath path) const = 0;

  // A change does not reach the CUDA graphs that `repeat` has captured.
  virtual KernelChoices& choices() = 0;
  // Those that operations have taken since the last call.
  virtual FastPaths take_used_paths() = 0;
  // Forgets the CUDA graphs, and whatever a kernel that failed may have left behind. Throws if one has
  // crashed, after which CUDA refuses every call.
  virtual void reset() = 0;

  // Outside the plan, and freed with its last owner.
  virtual Memory allocate_briefly(int64_t bytes) = 0;
  // Captures operations that have run before, launches them so many times, and waits. Returns the seconds
  // that the fastest launch took.
  virtual double time_as_graph(const std::function<void()>& operations, int launches) = 0;
};

}  // namespace shoal
