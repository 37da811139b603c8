// What sampling needs of a row of logits, a block to each row.

#include "base/random.h"
#include "device/cuda/kernels/reduce.cuh"

namespace shoal::cuda {
namespace {

constexpr int kThreads = 1024;

struct Shared {
  PerWarp<float> floats;
  PerWarp<Candidate> candidates;
};

// A rank's shard of one row.
struct Row {
  __device__ Candidate at(int index) const { return {logits[index], first_token + index}; }

  // The best of every `step`-th token from `first` on, among those worse than `bound`.
  __device__ Candidate best_below(Candidate bound, int first, int step) const {
    Candidate best = Best::neutral();
#pragma unroll 8
    for (int i = first; i < count; i += step) {
      const Candidate candidate = at(i);
      if (candidate.logit > best.logit && is_better(bound, candidate)) best = candidate;
    }
    return best;
  }

  const float* logits;
  int count;
  int first_token;
};

// Each thread offers the best of its own tokens. After each round, only the winner needs another, which its
// warp finds. Returns the best of all.
__device__ Candidate list_best(const Row& row, int count, Shared& shared, Candidate* list) {
  Candidate offer = row.best_below({-kLowest, -1}, thread_index(), thread_count());
  Candidate first = Best::neutral();
  for (int place = 0; place < count; ++place) {
    const Candidate best = reduce_block<Best>(offer, shared.candidates);
    if (place == 0) first = best;
    if (thread_index() == 0) list[place] = best;
    const int winner = (best.token - row.first_token) % thread_count();
    if (place + 1 == count || best.token == kNoToken || winner / kWarpLanes != warp_index()) continue;
    const Candidate next = reduce_lanes<Best>(
        row.best_below(best, winner + (lane_index() * thread_count()), kWarpLanes * thread_count()));
    if (thread_index() == winner) offer = next;
  }
  return first;
}

__device__ float log_sum_exp(const Row& row, float peak, Shared& shared) {
  const float origin = softmax_origin(peak);
  float sum = 0;
#pragma unroll 8
  for (int i = thread_index(); i < row.count; i += thread_count()) sum += expf(row.logits[i] - origin);
  return origin + logf(reduce_block<Sum>(sum, shared.floats));
}

// Noise is below -ln(1 - uniform), and so below this. Few tokens then need its logarithm of a double, which
// is slow on consumer cards.
__device__ float noise_bound(uint64_t key, int32_t token) {
  constexpr float kAboveLn2 = 0.7F;
  return kAboveLn2 * static_cast<float>(__clz(static_cast<int>(~noise_bits(key, token))) + 1);
}

// The sampled token, with its score in place of its logit.
__device__ Candidate sampled(const Row& row, const LogitQuery& query, Candidate likeliest, Shared& shared) {
  const float inverse = 1 / query.temperature;
  const auto scored = [&](Candidate candidate) -> Candidate {
    return {__fmul_rn(candidate.logit, inverse) + gumbel_noise(query.noise_key, candidate.token),
            candidate.token};
  };
  Candidate best = scored(likeliest);
  for (int i = thread_index(); i < row.count; i += thread_count()) {
    const Candidate candidate = row.at(i);
    if (__fmul_rn(candidate.logit, inverse) + noise_bound(query.noise_key, candidate.token) >= best.logit) {
      best = Best::combine(best, scored(candidate));
    }
  }
  return reduce_block<Best>(best, shared.candidates);
}

__global__ void __launch_bounds__(kThreads, 1)
    summarize_kernel(Tensor logits, int first_token, const LogitQuery* queries, LogitSummary* summaries,
                     int candidate_count, Candidate* candidates) {
  auto& shared = shared_memory<Shared>();
  const int64_t index = blockIdx.x;
  const Row row = {static_cast<const float*>(logits.address(index, 0)), static_cast<int>(logits.cols),
                   first_token};
  const LogitQuery query = queries[index];
  const Candidate best = list_best(row, candidate_count, shared, candidates + (index * candidate_count));
  const int known = query.known_token - first_token;
  LogitSummary summary = {.log_sum_exp = log_sum_exp(row, best.logit, shared),
                          .known_logit = known >= 0 && known < row.count ? row.logits[known] : kLowest,
                          .sampled_score = kLowest};
  if (query.temperature > 0 && best.token != kNoToken) {
    const Candidate sampled_token = sampled(row, query, best, shared);
    summary.sampled_score = sampled_token.logit;
    summary.sampled = row.at(sampled_token.token - first_token);
  }
  if (thread_index() == 0) summaries[index] = summary;
}

// A warp takes each segment.
__global__ void __launch_bounds__(kWarpLanes)
    log_sum_exps_kernel(Tensor logits, int64_t segment, Tensor totals) {
  const Range run = nth_run(blockIdx.y, segment, logits.cols);
  const auto* values = static_cast<const float*>(logits.address(blockIdx.x, 0));
  float peak = kLowest;
  for (int64_t i = run.begin + lane_index(); i < run.end; i += kWarpLanes) peak = fmaxf(peak, values[i]);
  const float origin = softmax_origin(reduce_lanes<Largest>(peak));
  float sum = 0;
  for (int64_t i = run.begin + lane_index(); i < run.end; i += kWarpLanes) sum += expf(values[i] - origin);
  const float total = origin + logf(reduce_lanes<Sum>(sum));
  if (lane_index() == 0) *static_cast<float*>(totals.address(blockIdx.x, blockIdx.y)) = total;
}

}  // namespace

void log_sum_exps(const Queue& queue, Tensor logits, int64_t segment, Tensor totals) {
  launch<log_sum_exps_kernel>(queue, {totals.rows, totals.cols}, kWarpLanes, logits, segment, totals);
}

void summarize_logits(const Queue& queue, Tensor logits, int64_t first_token, const LogitQuery* queries,
                      LogitSummary* summaries, int64_t candidate_count, Candidate* candidates) {
  constexpr int kLeastPerThread = 8;
  launch<summarize_kernel, Shared>(queue, {logits.rows}, threads_for(logits.cols / kLeastPerThread, kThreads),
                                   logits, static_cast<int>(first_token), queries, summaries,
                                   static_cast<int>(candidate_count), candidates);
}

}  // namespace shoal::cuda
