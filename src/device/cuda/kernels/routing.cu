// From tokens to experts and back. A warp makes each token's choices, and the last thread block to end groups
// them by expert. Within an expert, rows are in any order, on which no result depends.

#include "device/cuda/kernels/packs.cuh"
#include "device/cuda/kernels/reduce.cuh"

namespace shoal::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpLanes;
static_assert(kMaxTopK <= kWarpLanes);

// Only what has been chosen has a lower key, so that even a row of NaN gets `top_k` different experts.
constexpr float kLeastKey = std::numeric_limits<float>::lowest();

struct Shared {
  // Of each warp's token. Between barriers, a lane touches only the places that equal it modulo 32.
  std::array<std::array<float, kMaxExperts>, kWarps> keys;
  std::array<std::array<float, kMaxExperts / 2>, kWarps> group_totals;
  std::array<unsigned, kMaxExperts> next_rows;  // counts at first
  bool is_last;
};

__device__ int take_best(float* keys, int count) {
  Candidate best = Best::neutral();
  for (int i = lane_index(); i < count; i += kWarpLanes) best = Best::combine(best, {keys[i], i});
  const int index = reduce_lanes<Best>(best).token;
  if (index % kWarpLanes == lane_index()) keys[index] = kLowest;
  return index;
}

// Called by the whole block.
__device__ void keep_best_groups(const Router& router, int experts, float* keys, float* totals) {
  const auto groups = static_cast<int>(router.groups);
  const int size = experts / groups;
  __syncthreads();
  for (int group = lane_index(); group < groups; group += kWarpLanes) {
    float best = kLowest;
    float second = kLowest;
    for (int i = group * size; i < (group + 1) * size; ++i) {
      second = fmaxf(second, fminf(best, keys[i]));
      best = fmaxf(best, keys[i]);
    }
    totals[group] = fmaxf(best + second, kLeastKey);
  }
  for (int kept = 0; kept < router.top_groups; ++kept) take_best(totals, groups);
  __syncthreads();
  for (int i = lane_index(); i < experts; i += kWarpLanes) {
    if (totals[i / size] != kLowest) keys[i] = kLeastKey;
  }
}

// Leaves the chosen experts in `routes.rows`. A warp past the last token repeats it, since the barriers need
// it.
__device__ void choose(const Router& router, const Tensor& logits, const Routes& routes, Shared& shared) {
  const int64_t token = (int64_t{blockIdx.x} * kWarps) + warp_index();
  const float* row = static_cast<const float*>(logits.address(std::min(token, logits.rows - 1), 0));
  const auto experts = static_cast<int>(logits.cols);
  float* keys = shared.keys[warp_index()].data();
  float peak = kLowest;
  for (int i = lane_index(); i < experts; i += kWarpLanes) peak = fmaxf(peak, keys[i] = row[i]);
  peak = reduce_lanes<Largest>(peak);
  float total = 0;
  for (int i = lane_index(); i < experts; i += kWarpLanes) total += expf(keys[i] - peak);
  total = reduce_lanes<Sum>(total);
  const auto score_of = [&](float logit) {
    return router.scoring == Router::sigmoid ? 1 / (1 + expf(-logit)) : expf(logit - peak) / total;
  };
  for (int i = lane_index(); i < experts; i += kWarpLanes) {
    keys[i] = fmaxf(score_of(keys[i]) + (router.correction_bias != nullptr ? router.correction_bias[i] : 0),
                    kLeastKey);
  }
  if (router.top_groups < router.groups) {
    keep_best_groups(router, experts, keys, shared.group_totals[warp_index()].data());
  }

  int own = -1;
  for (int choice = 0; choice < router.top_k; ++choice) {
    const int expert = take_best(keys, experts);
    if (choice == lane_index()) own = expert;
  }
  const float weight = own >= 0 ? score_of(row[own]) : 0;
  const float sum = reduce_lanes<Sum>(weight) + kRouterEpsilon;
  if (own < 0 || token >= logits.rows) return;
  routes.rows[(token * router.top_k) + lane_index()] = own;
  routes.weights[(token * router.top_k) + lane_index()] =
      weight * (router.renormalizes ? router.scale / sum : router.scale);
}

// The sum of the lanes before this one.
__device__ int sum_before(int value) {
  int sum = value;
#pragma unroll
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    const int earlier = __shfl_sync(kAllLanes, sum, std::max(lane_index() - distance, 0));
    if (lane_index() >= distance) sum += earlier;
  }
  return sum - value;
}

// Called by one warp, whose lanes take a run of experts each. It turns their counts into their first rows.
__device__ void write_runs(const Routes& routes, int run_rows, unsigned* counts, ExpertLoad* load) {
  const Range own = deal(routes.held.size(), kWarpLanes, lane_index());
  int rows = 0;
  int runs = 0;
  uint64_t reads = 0;
  for (int64_t expert = own.begin; expert < own.end; ++expert) {
    const auto count = static_cast<int>(counts[expert]);
    rows += count;
    runs += (count + run_rows - 1) / run_rows;
    reads += count > 0 ? 1 : 0;
  }
  int row = sum_before(rows);
  int run = sum_before(runs);
  for (auto expert = static_cast<int>(own.begin); expert < own.end; ++expert) {
    const int end = row + static_cast<int>(counts[expert]);
    counts[expert] = row;
    for (; row < end; row = std::min(row + run_rows, end)) {
      routes.runs[run++] = {expert, row, std::min(run_rows, end - row)};
    }
  }
  const int64_t max_runs = routes.max_runs(run_rows);
  for (int i = __shfl_sync(kAllLanes, run, kWarpLanes - 1) + lane_index(); i < max_runs; i += kWarpLanes) {
    routes.runs[i] = {};
  }
  reads = reduce_lanes<Count>(reads);
  if (lane_index() == kWarpLanes - 1) *load = {load->rows + row, load->reads + reads};
}

__global__ void __launch_bounds__(kThreads) route_kernel(Router router, Tensor logits, Routes routes,
                                                         int run_rows, unsigned* arrivals, ExpertLoad* load) {
  let_next_kernel_start();
  auto& shared = shared_memory<Shared>();
  for (int i = thread_index(); i < routes.held.size(); i += kThreads) shared.next_rows[i] = 0;
  choose(router, logits, routes, shared);
  if (gridDim.x == 1) {
    __syncthreads();
  } else if (!is_last_to_arrive(arrivals, static_cast<int>(gridDim.x), shared.is_last)) {
    return;
  }

  // Calls visit(choice, its expert among those held or -1). Loads run ahead of the stores that `visit` makes.
  const auto for_each_choice = [&](const auto& visit) {
    constexpr int kAhead = 8;
    const auto choices = static_cast<int>(routes.choices());
    for (int first = thread_index(); first < choices; first += kAhead * kThreads) {
      std::array<int, kAhead> experts = {};
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (first + (i * kThreads) < choices) experts[i] = __ldcg(routes.rows + (first + (i * kThreads)));
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const int held =
            routes.held.contains(experts[i]) ? experts[i] - static_cast<int>(routes.held.begin) : -1;
        if (first + (i * kThreads) < choices) visit(first + (i * kThreads), held);
      }
    }
  };
  for_each_choice([&](int /*choice*/, int expert) {
    if (expert >= 0) atomicAdd(&shared.next_rows[expert], 1U);
  });
  __syncthreads();
  if (warp_index() == 0) write_runs(routes, run_rows, shared.next_rows.data(), load);
  __syncthreads();
  for_each_choice([&](int choice, int expert) {
    const int row = expert >= 0 ? static_cast<int>(atomicAdd(&shared.next_rows[expert], 1U)) : -1;
    routes.rows[choice] = row;
    if (row >= 0) routes.row_tokens[row] = choice / static_cast<int>(routes.top_k);
  });
}

// Calls add(weight, values) for each of the block's token's choices that has a row.
template <int kCount, typename Add>
__device__ void for_each_term(const Routes& routes, const Tensor& rows, int64_t column, const Add& add) {
  const int64_t first = blockIdx.x * routes.top_k;
#pragma unroll 4
  for (int64_t choice = first; choice < first + routes.top_k; ++choice) {
    const int row = routes.rows[choice];
    add(row >= 0 ? routes.weights[choice] : 0,
        row >= 0 ? load_pack<kCount>(rows, row, column) : Pack<kCount>());
  }
}

template <int kCount>
__global__ void __launch_bounds__(kThreads)
    combine_experts_kernel(Routes routes, Tensor rows, bool accumulates, Tensor sums) {
  const int64_t column = ((int64_t{blockIdx.y} * thread_count()) + thread_index()) * kCount;
  if (column >= sums.cols) return;
  Pack<kCount> totals = accumulates ? load_pack<kCount>(sums, blockIdx.x, column) : Pack<kCount>();
  for_each_term<kCount>(routes, rows, column, [&](float weight, const Pack<kCount>& values) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) totals[i] += weight * values[i];
  });
  store_pack<kCount>(sums, blockIdx.x, column, totals);
}

__global__ void __launch_bounds__(kThreads)
    combine_exactly_kernel(Routes routes, Tensor rows, bool accumulates, Tensor sums) {
  const int64_t column = (int64_t{blockIdx.y} * thread_count()) + thread_index();
  if (column >= sums.cols) return;
  double& sum = *static_cast<double*>(sums.address(blockIdx.x, column));
  double total = accumulates ? sum : 0;
  for_each_term<1>(routes, rows, column,
                   [&](double weight, const Pack<1>& values) { total += on_grid(weight * values[0]); });
  sum = total;
}

}  // namespace

void route(const Queue& queue, const Router& router, Tensor logits, const Routes& routes, int run_rows,
           ExpertLoad* load) {
  launch<route_kernel, Shared>(queue, {ceil_div(logits.rows, kWarps)}, kThreads, router, logits, routes,
                               run_rows, queue.arrivals, load);
}

void combine_experts(const Queue& queue, const Routes& routes, Tensor rows, bool accumulates, Tensor sums) {
  // Narrow blocks spread a lone token over several multiprocessors.
  constexpr int kBlockThreads = 64;
  const auto grid_for = [&](int count) {
    return Grid{sums.rows, ceil_div(sums.cols / count, kBlockThreads)};
  };
  if (sums.dtype == DType::f64) {
    launch<combine_exactly_kernel>(queue, grid_for(1), kBlockThreads, routes, rows, accumulates, sums);
  } else if (moves_packs(queue, rows, sums)) {
    launch<combine_experts_kernel<kPackValues>>(queue, grid_for(kPackValues), kBlockThreads, routes, rows,
                                                accumulates, sums);
  } else {
    launch<combine_experts_kernel<1>>(queue, grid_for(1), kBlockThreads, routes, rows, accumulates, sums);
  }
}

}  // namespace shoal::cuda
