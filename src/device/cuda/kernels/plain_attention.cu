// Attention in float32, a warp to each head of each token. Lanes score a key each, then sum a column each.

#include "device/cuda/kernels/pages.cuh"

namespace shoal::cuda {
namespace {

static_assert(kPageKeys == kWarpLanes);

struct Shared {
  std::array<float, kMaxHeadSize> query;
  std::array<float, kMaxHeadSize> sums;
  std::array<float, kPageKeys> weights;
};

__global__ void __launch_bounds__(kWarpLanes) plain_attention_kernel(Attention attention) {
  auto& shared = shared_memory<Shared>();
  const Heads& heads = attention.heads;
  const auto row = static_cast<int>(blockIdx.x);
  const int64_t first_column = blockIdx.y * heads.size;
  const auto kv = static_cast<int>((heads.first_in_group + blockIdx.y) / heads.group);
  const StepSequence sequence = sequence_at(attention, find_sequence(attention, row, [&](int index) {
                                              return sequence_at(attention, index).first_row;
                                            }));
  const Visible visible = visible_to(attention, sequence, row - sequence.first_row);
  for (int i = lane_index(); i < heads.size; i += kWarpLanes) {
    shared.query[i] = load(attention.queries, row, first_column + i);
    shared.sums[i] = 0;
  }
  __syncthreads();

  const int32_t* block_ends = attention.batch.block_ends;
  float peak = sink_of(heads, blockIdx.y);
  float total = peak == kLowest ? 0 : 1;
  for (int first = visible.begin / kPageKeys * kPageKeys; first < visible.end; first += kPageKeys) {
    const Page page = page_at(attention, sequence, first / kPageKeys, kv);
    float score = kLowest;
    if (const int position = first + lane_index();
        visible.contains(position) &&
        (block_ends == nullptr || !is_in_gap(block_ends, row, visible, origin_of(sequence) + position))) {
      score = 0;
      for (int i = 0; i < heads.size; ++i) score += shared.query[i] * load(page.keys, lane_index(), i);
      score *= heads.score_scale;
    }
    const float new_peak = fmaxf(peak, reduce_lanes<Largest>(score));
    const float decay = expf(peak - softmax_origin(new_peak));
    const float weight = expf(score - softmax_origin(new_peak));
    peak = new_peak;
    total = (total * decay) + reduce_lanes<Sum>(weight);
    shared.weights[lane_index()] = weight;
    __syncthreads();

    for (int i = lane_index(); i < heads.size; i += kWarpLanes) {
      float sum = shared.sums[i] * decay;
      for (int key = 0; key < kPageKeys; ++key) {
        if (visible.contains(first + key)) sum += shared.weights[key] * load(page.values, key, i);
      }
      shared.sums[i] = sum;
    }
    __syncthreads();
  }
  for (int i = lane_index(); i < heads.size; i += kWarpLanes) {
    store(attention.output, row, first_column + i, shared.sums[i] * softmax_factor(total));
  }
}

}  // namespace

void plain_attention(const Queue& queue, const Attention& attention) {
  launch<plain_attention_kernel, Shared>(queue, {attention.queries.rows, attention.heads.query_count},
                                         kWarpLanes, attention);
}

}  // namespace shoal::cuda
