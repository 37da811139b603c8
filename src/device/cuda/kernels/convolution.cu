// The causal convolution in front of the delta rule. A thread takes one channel of a run of tokens.

#include "device/cuda/kernels/packs.cuh"

namespace shoal::cuda {
namespace {

constexpr int kThreads = 128;
// Only a sequence's first run thus reads the state, and its threads can replace that.
constexpr int kRunTokens = kMaxConvolutionTaps;

// The grid is (sequences, channels, runs).
__global__ void __launch_bounds__(kThreads)
    convolve_kernel(Convolution convolution, PagedBatch batch, Tensor states, Tensor input, Tensor output) {
  const StepSequence sequence = batch.sequences[blockIdx.x];
  const int64_t channel = (int64_t{blockIdx.y} * kThreads) + thread_index();
  const Range tokens = nth_run(blockIdx.z, kRunTokens, sequence.token_count);
  if (channel >= input.cols || tokens.empty()) return;

  const int64_t kept = convolution.taps - 1;
  const bool has_past = sequence.context_length > sequence.token_count;
  const auto input_at = [&](int64_t token) {
    if (token >= 0) return load(input, sequence.first_row + token, channel);
    return has_past ? load(states, sequence.state, ((kept + token) * input.cols) + channel) : 0;
  };
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    float sum = 0;
    for (int64_t tap = 0; tap <= kept; ++tap) {
      sum += convolution.weights[(tap * input.cols) + channel] * input_at(token + tap - kept);
    }
    store(output, sequence.first_row + token, channel, sum / (1 + expf(-sum)));
  }
  if (tokens.begin > 0 || sequence.context_length == 0) return;
  for (int64_t row = 0; row < kept; ++row) {
    store(states, sequence.state, (row * input.cols) + channel, input_at(sequence.token_count - kept + row));
  }
}

}  // namespace

void convolve(const Queue& queue, const Convolution& convolution, const PagedBatch& batch, Tensor states,
              Tensor input, Tensor output) {
  launch<convolve_kernel>(
      queue, {batch.sequence_count, ceil_div(input.cols, kThreads), ceil_div(input.rows, kRunTokens)},
      kThreads, convolution, batch, states, input, output);
}

}  // namespace shoal::cuda
