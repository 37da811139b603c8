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

  __device__ float logit_of(int32_t token) const {
    return token >= first_token && token - first_token < count ? logits[token - first_token] : kLowest;
  }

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

__device__ Row row_of(const Tensor& logits, int64_t index, int first_token) {
  return {static_cast<const float*>(logits.address(index, 0)), static_cast<int>(logits.cols), first_token};
}

// Each thread offers the best of its own tokens. After each round, only the winner needs another, which its
// warp finds. The first thread calls write(place, candidate). Returns the best of all.
template <typename Write>
__device__ Candidate list_best(const Row& row, int count, Shared& shared, Write write) {
  Candidate offer = row.best_below({-kLowest, -1}, thread_index(), thread_count());
  Candidate first = Best::neutral();
  for (int place = 0; place < count; ++place) {
    const Candidate best = reduce_block<Best>(offer, shared.candidates);
    if (place == 0) first = best;
    if (thread_index() == 0) write(place, best);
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

// The highest score among the tokens that are better than `bound`, of which `likeliest` is one. It stands in
// place of the logit.
__device__ Candidate highest_score(const Row& row, const Draw& draw, Candidate likeliest, Candidate bound,
                                   Shared& shared) {
  const float inverse = 1 / draw.temperature;
  const auto scored = [&](Candidate candidate) -> Candidate {
    return {__fmul_rn(candidate.logit, inverse) + gumbel_noise(draw.noise_key, candidate.token),
            candidate.token};
  };
  Candidate best = scored(likeliest);
  for (int i = thread_index(); i < row.count; i += thread_count()) {
    const Candidate candidate = row.at(i);
    if (is_better(candidate, bound) &&
        __fmul_rn(candidate.logit, inverse) + noise_bound(draw.noise_key, candidate.token) >= best.logit) {
      best = Best::combine(best, scored(candidate));
    }
  }
  return reduce_block<Best>(best, shared.candidates);
}

__global__ void __launch_bounds__(kThreads, 1)
    summarize_kernel(Tensor logits, int first_token, const int32_t* known_tokens, LogitSummary* summaries,
                     int count, Candidate* candidates) {
  auto& shared = shared_memory<Shared>();
  const int64_t index = blockIdx.x;
  const Row row = row_of(logits, index, first_token);
  const Candidate best = list_best(
      row, count, shared, [&](int place, Candidate listed) { candidates[(index * count) + place] = listed; });
  const float total = log_sum_exp(row, best.logit, shared);
  if (thread_index() == 0) summaries[index] = {total, row.logit_of(known_tokens[index])};
}

__global__ void __launch_bounds__(kThreads, 1)
    contenders_kernel(Tensor logits, Tensor adjusted, int first_token, const Draw* draws, int count,
                      Contender* contenders) {
  auto& shared = shared_memory<Shared>();
  const Row raw = row_of(logits, blockIdx.x, first_token);
  const Row row = row_of(adjusted, blockIdx.x, first_token);
  const Draw draw = draws[blockIdx.x];
  Contender* list = contenders + (int64_t{blockIdx.x} * count);
  for (int place = thread_index(); place < count; place += thread_count()) list[place] = {};
  if (draw.count == 0 || row.count == 0) return;
  __syncthreads();

  const bool is_chain = draw.temperature > 0;
  const Candidate likeliest =
      list_best(row, is_chain ? 1 : draw.count, shared, [&](int place, Candidate best) {
        if (place == 0 && best.token == kNoToken) best = row.at(0);
        list[place] = {best, raw.logit_of(best.token), best.logit};
      });
  if (!is_chain || fabsf(likeliest.logit) == -kLowest) return;
  Candidate bound = Best::neutral();
  for (int place = 0; place < draw.count && bound.token != likeliest.token; ++place) {
    if (place > 0 && place + 1 == draw.count) bound = likeliest;
    const Candidate scored = highest_score(row, draw, likeliest, bound, shared);
    bound = {row.logit_of(scored.token), scored.token};
    if (thread_index() == 0) list[place] = {bound, raw.logit_of(scored.token), scored.logit};
  }
}

// A block takes each query.
__global__ void __launch_bounds__(kThreads, 1)
    leads_kernel(Tensor adjusted, int first_token, const LeadQuery* queries, Lead* leads) {
  auto& shared = shared_memory<PerWarp<uint64_t>>();
  const LeadQuery query = queries[blockIdx.x];
  const Row row = row_of(adjusted, query.row, first_token);
  Lead lead;
#pragma unroll 4
  for (int i = thread_index(); i < row.count; i += thread_count()) {
    if (!is_better(row.at(i), query.bound)) continue;
    ++lead.count;
    if (query.inverse_temperature == 0) continue;
    lead.weight += static_cast<uint64_t>(expf((row.logits[i] - query.peak) * query.inverse_temperature) *
                                         (1 / kLeadWeightUnit));
  }
  lead = {reduce_block<Count>(lead.count, shared), reduce_block<Count>(lead.weight, shared)};
  if (thread_index() == 0) leads[blockIdx.x] = lead;
}

int threads_for_row(const Tensor& logits) {
  constexpr int kLeastPerThread = 8;
  return threads_for(logits.cols / kLeastPerThread, kThreads);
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

void summarize_logits(const Queue& queue, Tensor logits, int64_t first_token, const int32_t* known_tokens,
                      LogitSummary* summaries, int64_t count, Candidate* candidates) {
  launch<summarize_kernel, Shared>(queue, {logits.rows}, threads_for_row(logits), logits,
                                   static_cast<int>(first_token), known_tokens, summaries,
                                   static_cast<int>(count), candidates);
}

void list_contenders(const Queue& queue, Tensor logits, Tensor adjusted, int64_t first_token,
                     const Draw* draws, int64_t count, Contender* contenders) {
  launch<contenders_kernel, Shared>(queue, {logits.rows}, threads_for_row(logits), logits, adjusted,
                                    static_cast<int>(first_token), draws, static_cast<int>(count),
                                    contenders);
}

void measure_leads(const Queue& queue, Tensor adjusted, int64_t first_token, const LeadQuery* queries,
                   int64_t count, Lead* leads) {
  launch<leads_kernel, PerWarp<uint64_t>>(queue, {count}, threads_for_row(adjusted), adjusted,
                                          static_cast<int>(first_token), queries, leads);
}

}  // namespace shoal::cuda
