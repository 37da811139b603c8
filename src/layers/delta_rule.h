#pragma once

#include "layers/basic.h"
#include "layers/mixer.h"

namespace shoal {

// The gated delta rule, which remembers a sequence in a state of fixed size.
class DeltaRule final : public Mixer {
 public:
  DeltaRule(const DeltaRuleSpec& spec, Loader& loader, int64_t state_slots);

  // The floats of one slot: the heads' states, and the convolution's.
  static std::vector<Partition> state(const DeltaRuleSpec& spec);

  int64_t outputs() const override { return heads_.value_count() * heads_.value_size; }
  void apply(Runtime& runtime, const DeviceStep& step, Tensor angles, Tensor input,
             Tensor output) const override;
  void make_copies(Device& device, const Step& step) const override {
    copy_slots(device, step.state_copies, states_, slot_floats_ * size_of(DType::f32));
  }

 private:
  int64_t key_width() const { return heads_.key_count * heads_.key_size; }
  int64_t channels() const { return (2 * key_width()) + outputs(); }

  Memory log_rates_;
  Memory decay_biases_;
  DeltaHeads heads_;
  int64_t taps_;
  Memory convolution_;
  Linear input_;
  Norm norm_;
  int64_t state_slots_;
  int64_t slot_floats_;
  Memory states_;
};

}  // namespace shoal
