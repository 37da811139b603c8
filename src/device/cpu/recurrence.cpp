#include "device/cpu/recurrence.h"

#include <algorithm>
#include <cmath>

namespace shoal::cpu {
namespace {

Range rows_of(const StepSequence& sequence) {
  return Range{0, sequence.token_count}.shifted(sequence.first_row);
}

bool is_starting(const StepSequence& sequence) { return sequence.context_length == sequence.token_count; }

// For some channels of one sequence. `tail` holds the inputs that came before.
void convolve_run(const Kernels& kernels, Tensor weights, Tensor tail, Tensor input, Tensor output) {
  const auto input_at = [&](int64_t token) {
    return token < 0 ? tail.row(tail.rows + token) : input.row(token);
  };
  for (int64_t token = 0; token < input.rows; ++token) {
    float* __restrict sums = output.row(token);
    std::fill_n(sums, input.cols, 0);
    for (int64_t tap = 0; tap < weights.rows; ++tap) {
      const float* weight = weights.row(tap);
      const float* value = input_at(token + tap - tail.rows);
      for (int64_t i = 0; i < input.cols; ++i) sums[i] += weight[i] * value[i];
    }
    kernels.activate(Activation::silu, sums, nullptr, sums, input.cols);
  }
  for (int64_t row = 0; row < tail.rows; ++row) {
    std::copy_n(input_at(input.rows - tail.rows + row), input.cols, tail.row(row));
  }
}

}  // namespace

void convolve(const Context& context, const Convolution& convolution, const PagedBatch& batch, Tensor states,
              Tensor input, Tensor output) {
  constexpr int64_t kTaskChannels = 512;
  const int64_t parts = ceil_div(input.cols, kTaskChannels);
  const Tensor weights = Tensor::of(const_cast<float*>(convolution.weights), convolution.taps, input.cols);
  context.for_each(
      batch.sequence_count * parts, convolution.taps * input.rows * input.cols, [&](int64_t task) {
        const StepSequence& sequence = batch.sequences[task / parts];
        const Range channels = nth_run(task % parts, kTaskChannels, input.cols);
        const Tensor tail =
            Tensor::of(states.row(sequence.state), convolution.taps - 1, input.cols).column_range(channels);
        for (int64_t row = 0; row < tail.rows && is_starting(sequence); ++row) {
          std::fill_n(tail.row(row), tail.cols, 0);
        }
        convolve_run(context.kernels, weights.column_range(channels), tail,
                     input.row_range(rows_of(sequence)).column_range(channels),
                     output.row_range(rows_of(sequence)).column_range(channels));
      });
}

void delta_rule(const Context& context, const DeltaHeads& heads, const PagedBatch& batch, Tensor states,
                const DeltaInputs& inputs, Tensor output) {
  const int64_t count = heads.value_count();
  const int64_t state_size = heads.key_size * heads.value_size;
  context.for_each(batch.sequence_count * count, output.rows * count * state_size, [&](int64_t task) {
    const StepSequence& sequence = batch.sequences[task / count];
    const int64_t head = task % count;
    float* state = states.row(sequence.state) + (head * state_size);
    if (is_starting(sequence)) std::fill_n(state, state_size, 0);
    // The kernel's formulas for several tokens round differently from those for one.
    const bool goes_singly = context.is_reproducible || sequence.token_count <= context.decode_tokens;
    const int64_t length = goes_singly ? 1 : sequence.token_count;
    for (int64_t first = 0; first < sequence.token_count; first += length) {
      const Range rows = Range{0, length}.shifted(sequence.first_row + first);
      const auto part = [&](const Tensor& tensor, int64_t index, int64_t size) {
        return tensor.row_range(rows).column_range(Range{0, size}.shifted(index * size));
      };
      context.kernels.delta_rule(
          {.inputs = {part(inputs.queries, head / heads.group, heads.key_size),
                      part(inputs.keys, head / heads.group, heads.key_size),
                      part(inputs.values, head, heads.value_size), part(inputs.beta_logits, head, 1),
                      part(inputs.decay_logits, head, 1)},
           .rate = std::exp(heads.log_rates[head]),
           .decay_bias = heads.decay_biases[head],
           .state = Tensor::of(state, heads.key_size, heads.value_size),
           .output = part(output, head, heads.value_size)});
    }
  });
}

}  // namespace shoal::cpu
