// Plain weights times any number of tokens, as exact sums. Each few neighbouring products make a term, so the
// bits do not depend on how lanes share the terms out.

#include <numeric>

#include "device/cuda/kernels/packs.cuh"

namespace shoal::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadTokens = 4;
constexpr int64_t kLaneValues = 256;  // fewer would not repay the adding up across lanes

// Each `lanes` threads share an output. The grid's y counts runs of tokens.
template <bool kIsPackable>
__global__ void __launch_bounds__(kThreads)
    multiply_exactly_kernel(Tensor weights, const float* bias, int term_values, int lanes, Tensor input,
                            Tensor output) {
  const int64_t row = ((int64_t{blockIdx.x} * kThreads) + thread_index()) / lanes;
  const int64_t lane = thread_index() % lanes;
  const int64_t first_token = int64_t{blockIdx.y} * kThreadTokens;
  std::array<double, kThreadTokens> sums = {};
  for (int64_t column = lane * term_values; column < input.cols && row < weights.rows;
       column += int64_t{lanes} * term_values) {
    const Pack<kPackValues> factors = load_term<kIsPackable>(weights, row, column, term_values);
#pragma unroll
    for (int t = 0; t < kThreadTokens; ++t) {
      if (first_token + t >= input.rows) break;
      const Pack<kPackValues> values = load_term<kIsPackable>(input, first_token + t, column, term_values);
      float term = 0;
#pragma unroll
      for (int i = 0; i < kPackValues; ++i) term = fmaf(factors[i], values[i], term);
      sums[t] += on_grid(term);
    }
  }
#pragma unroll
  for (int t = 0; t < kThreadTokens; ++t) {
    if (first_token + t >= input.rows) break;
    for (int mask = 1; mask < lanes; mask *= 2) sums[t] += __shfl_xor_sync(kAllLanes, sums[t], mask);
    if (lane == 0 && row < weights.rows) store_sum(output, first_token + t, row, bias, sums[t]);
  }
}

__global__ void __launch_bounds__(kThreads) round_sums_kernel(Tensor sums, Tensor output) {
  const int64_t column = (int64_t{blockIdx.y} * kThreads) + thread_index();
  if (column >= sums.cols) return;
  store_sum(output, blockIdx.x, column, nullptr,
            *static_cast<const double*>(sums.address(blockIdx.x, column)));
}

}  // namespace

void multiply_exactly(const Queue& queue, Tensor weights, const float* bias, int64_t segment, Tensor input,
                      Tensor output) {
  constexpr int64_t kMaxLaunchTokens = 1 << 16;  // a grid's y is short
  const int term_values = static_cast<int>(std::gcd(segment, kPackValues));
  // Many tokens fill the GPU by themselves; two lanes still read whole sectors.
  const int most_lanes = input.rows <= kMaxExactTokens ? kWarpLanes : 2;
  int lanes = 1;
  while (lanes < most_lanes && lanes * kLaneValues < input.cols) lanes *= 2;
  for (int64_t pass = 0; pass < ceil_div(input.rows, kMaxLaunchTokens); ++pass) {
    const Range rows = nth_run(pass, kMaxLaunchTokens, input.rows);
    const Grid grid = {ceil_div(weights.rows * lanes, kThreads), ceil_div(rows.size(), kThreadTokens)};
    if (term_values == kPackValues && moves_packs(queue, weights, input)) {
      launch<multiply_exactly_kernel<true>>(queue, grid, kThreads, weights, bias, term_values, lanes,
                                            input.row_range(rows), output.row_range(rows));
    } else {
      launch<multiply_exactly_kernel<false>>(queue, grid, kThreads, weights, bias, term_values, lanes,
                                             input.row_range(rows), output.row_range(rows));
    }
  }
}

void round_sums(const Queue& queue, Tensor sums, Tensor output) {
  launch<round_sums_kernel>(queue, {sums.rows, ceil_div(sums.cols, kThreads)}, kThreads, sums, output);
}

}  // namespace shoal::cuda
