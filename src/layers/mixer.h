#pragma once

#include "layers/device_step.h"

namespace shoal {

// How much a stage remembers of its sequences.
struct CacheSize {
  int64_t pages = 0;
  int64_t state_slots = 0;
};

// The part of a decoder layer in which tokens see each other, over the rank's heads and with their memory of
// earlier steps. The output projection is left to the caller, which may not want every row.
class Mixer {
 public:
  virtual ~Mixer() = default;

  virtual int64_t outputs() const = 0;
  // `angles` are those of the layer's rotary embedding, if it has one.
  virtual void apply(Runtime& runtime, const DeviceStep& step, Tensor angles, Tensor input,
                     Tensor output) const = 0;
  // Those of the step's copies that concern its memory.
  virtual void make_copies(Device& device, const Step& step) const = 0;
};

}  // namespace shoal
