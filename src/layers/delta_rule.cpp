#include "layers/delta_rule.h"

namespace shoal {
namespace {

std::vector<float> tap_by_tap(const std::vector<float>& by_channel, int64_t taps) {
  const int64_t channels = std::ssize(by_channel) / taps;
  std::vector<float> weights(by_channel.size());
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    weights[(i % taps * channels) + (i / taps)] = by_channel[i];
  }
  return weights;
}

}  // namespace

DeltaRule::DeltaRule(const DeltaRuleSpec& spec, Loader& loader, int64_t state_slots)
    : log_rates_(loader.floats(spec.log_rates)),
      decay_biases_(loader.floats(spec.decay_biases)),
      heads_{loader.shard().units_of(spec.keys()).size(),
             spec.group,
             spec.key_size,
             spec.value_size,
             log_rates_.data<float>(),
             decay_biases_.data<float>()},
      taps_(spec.taps),
      convolution_(loader.upload(tap_by_tap(loader.read_floats(spec.convolution), taps_))),
      input_(spec.input, loader),
      norm_(spec.norm, loader),
      state_slots_(state_slots),
      slot_floats_((outputs() * spec.key_size) + ((taps_ - 1) * channels())),
      states_(loader.allocate(state_slots * slot_floats_ * size_of(DType::f32))) {}

std::vector<Partition> DeltaRule::state(const DeltaRuleSpec& spec) {
  return {spec.values().times(spec.key_size + spec.taps - 1), spec.keys().times(2 * (spec.taps - 1))};
}

void DeltaRule::apply(Runtime& runtime, const DeviceStep& step, Tensor /*angles*/, Tensor input,
                      Tensor output) const {
  Device& device = runtime.device;
  Workspace::Frame frame(runtime.workspace);
  // In float32 on any device, since the state adds up their rounding over the whole sequence.
  const Tensor projected = frame.floats(input.rows, input_.outputs());
  input_.apply(runtime, input, projected);
  const Range gates = Range{0, outputs()}.shifted(channels());
  const Range betas = Range{0, heads_.value_count()}.shifted(gates.end);

  const Tensor states = Tensor::of(states_.data<float>(), state_slots_, slot_floats_);
  const int64_t head_floats = outputs() * heads_.key_size;
  const Tensor mixed = frame.floats(input.rows, channels());
  device.convolve({taps_, convolution_.data<float>()}, step.batch,
                  states.column_range({head_floats, states.cols}), projected.column_range({0, channels()}),
                  mixed);
  const Tensor recalled = frame.floats(input.rows, outputs());
  device.delta_rule(heads_, step.batch, states.column_range({0, head_floats}),
                    {.queries = mixed.column_range({0, key_width()}),
                     .keys = mixed.column_range({key_width(), 2 * key_width()}),
                     .values = mixed.column_range({2 * key_width(), mixed.cols}),
                     .beta_logits = projected.column_range(betas),
                     .decay_logits = projected.column_range({betas.end, projected.cols})},
                    recalled);
  norm_.apply(runtime, recalled, output);
  device.gate({Activation::silu}, projected.column_range(gates), output);
}

}  // namespace shoal
