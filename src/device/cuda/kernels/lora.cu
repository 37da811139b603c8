// LoRA's two products, for rows that each take an adapter of their own. Which one is read on the device, so a
// CUDA graph serves any batch.

#include <numeric>

#include "device/cuda/kernels/packs.cuh"
#include "device/cuda/kernels/reduce.cuh"

namespace shoal::cuda {
namespace {

constexpr int kShrinkThreads = 256;
constexpr int kExpandThreads = 128;

template <typename Total>
struct SumOf {
  using Value = Total;
  __device__ static Total neutral() { return 0; }
  __device__ static Total combine(Total a, Total b) { return a + b; }
};

template <int kTile, typename Total>
using TileSums = std::array<std::array<Total, kTile>, kTile>;  // [token][row of A]

// A thread's share of the products. A Total of double is an exact sum. Rows past the last repeat it.
template <int kTile, typename Total, bool kIsPackable>
__device__ TileSums<kTile, Total> multiply_tile(const Tensor& a, int64_t first_row, const Tensor& input,
                                                int64_t first_token, int term_values) {
  TileSums<kTile, Total> sums = {};
  for (int64_t column = int64_t{thread_index()} * term_values; column < input.cols;
       column += int64_t{kShrinkThreads} * term_values) {
    std::array<Pack<kPackValues>, kTile> factors = {};
#pragma unroll
    for (int r = 0; r < kTile; ++r) {
      factors[r] = load_term<kIsPackable>(a, std::min(first_row + r, a.rows - 1), column, term_values);
    }
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      const Pack<kPackValues> values =
          load_term<kIsPackable>(input, std::min(first_token + t, input.rows - 1), column, term_values);
#pragma unroll
      for (int r = 0; r < kTile; ++r) {
        float term = 0;
#pragma unroll
        for (int i = 0; i < kPackValues; ++i) term = fmaf(factors[r][i], values[i], term);
        if constexpr (std::is_same_v<Total, double>) {
          sums[t][r] += on_grid(term);
        } else {
          sums[t][r] += term;
        }
      }
    }
  }
  return sums;
}

// A thread block takes kTile tokens and as many rows of one part's A, once for each adapter among the tokens.
// Any kTile adds in the same order.
template <int kTile, typename Total, bool kIsPackable>
__global__ void __launch_bounds__(kShrinkThreads)
    lora_shrink_kernel(LoraTable table, RowAdapters adapters, int term_values, Tensor input, Tensor inner) {
  auto& shared = shared_memory<PerWarp<Total>>();
  const int64_t first_token = int64_t{blockIdx.x} * kTile;
  const int64_t first_row = int64_t{blockIdx.y} * kTile;
  const auto adapter_at = [&](int t) {
    return first_token + t < input.rows ? adapters.of(first_token + t) : kNoAdapter;
  };
  for (int leader = 0; leader < kTile; ++leader) {
    const int32_t adapter = adapter_at(leader);
    bool is_done = adapter == kNoAdapter;
    for (int t = 0; t < leader; ++t) is_done = is_done || adapter_at(t) == adapter;
    if (is_done) continue;
    const Tensor a = table.of(adapter, blockIdx.z).a;
    if (first_row >= a.rows) continue;
    const auto sums = multiply_tile<kTile, Total, kIsPackable>(a, first_row, input, first_token, term_values);
#pragma unroll
    for (int i = 0; i < kTile * kTile; ++i) {
      const int t = i / kTile;
      const int64_t row = first_row + (i % kTile);
      if (adapter_at(t) != adapter || row >= a.rows) continue;
      const Total sum = reduce_block<SumOf<Total>>(sums[t][i % kTile], shared);
      if (thread_index() == 0) {
        store_sum(inner, first_token + t, (blockIdx.z * table.max_rank) + row, nullptr, sum);
      }
    }
  }
}

template <int kTile, typename Total>
void launch_shrink(const Queue& queue, const LoraTable& table, const RowAdapters& adapters, int term_values,
                   Tensor input, Tensor inner) {
  const Grid grid = {ceil_div(input.rows, kTile), ceil_div(table.max_rank, kTile), table.parts};
  // Each A starts at an aligned address, and is as wide as the input.
  if (term_values == kPackValues && moves_packs(queue, input)) {
    launch<lora_shrink_kernel<kTile, Total, true>, PerWarp<Total>>(queue, grid, kShrinkThreads, table,
                                                                   adapters, term_values, input, inner);
  } else {
    launch<lora_shrink_kernel<kTile, Total, false>, PerWarp<Total>>(queue, grid, kShrinkThreads, table,
                                                                    adapters, term_values, input, inner);
  }
}

// A thread takes a pack of one token's outputs.
__global__ void __launch_bounds__(kExpandThreads)
    lora_expand_kernel(LoraTable table, RowAdapters adapters, Tensor inner, Tensor output) {
  const int64_t token = blockIdx.x;
  const int32_t adapter = adapters.of(token);
  if (adapter == kNoAdapter) return;
  const LoraFactors factors = table.of(adapter, blockIdx.z);
  const int64_t first = ((int64_t{blockIdx.y} * kExpandThreads) + thread_index()) * kPackValues;
  if (factors.rank() == 0 || first >= factors.outputs.size()) return;
  const auto* values = static_cast<const float*>(inner.address(token, blockIdx.z * table.max_rank));
  Pack<kPackValues> sums = {};
#pragma unroll 4
  for (int64_t r = 0; r < factors.rank(); ++r) {
    const Pack<kPackValues> weights = load_pack<kPackValues>(
        factors.b, (first / kLoraTileOutputs * factors.rank()) + r, first % kLoraTileOutputs);
#pragma unroll
    for (int i = 0; i < kPackValues; ++i) sums[i] = fmaf(weights[i], values[r], sums[i]);
  }
#pragma unroll
  for (int i = 0; i < kPackValues; ++i) {
    const int64_t column = factors.outputs.begin + first + i;
    if (column < factors.outputs.end) store(output, token, column, load(output, token, column) + sums[i]);
  }
}

}  // namespace

void lora_shrink(const Queue& queue, const LoraTable& table, const RowAdapters& adapters, int64_t segment,
                 Tensor input, Tensor inner) {
  constexpr int kManyTokensTile = 4;  // few tokens need all the thread blocks that they can get
  if (segment > 0) {
    launch_shrink<1, double>(queue, table, adapters, static_cast<int>(std::gcd(segment, kPackValues)), input,
                             inner);
  } else if (input.rows <= int64_t{kManyTokensTile} * kManyTokensTile) {
    launch_shrink<1, float>(queue, table, adapters, kPackValues, input, inner);
  } else {
    launch_shrink<kManyTokensTile, float>(queue, table, adapters, kPackValues, input, inner);
  }
}

void lora_expand(const Queue& queue, const LoraTable& table, const RowAdapters& adapters, Tensor inner,
                 Tensor output) {
  const Grid grid = {output.rows, ceil_div(table.max_outputs, int64_t{kExpandThreads} * kPackValues),
                     table.parts};
  launch<lora_expand_kernel>(queue, grid, kExpandThreads, table, adapters, inner, output);
}

}  // namespace shoal::cuda
