// The gated delta rule in chunks, by the formulas in cpu/simd/delta_rule.cpp. For a chunk of one token they
// are the plain recurrence, so one launch serves a ragged batch.
//
// The columns of a state are independent. A block holds 32 of them in shared memory, one to each lane, for
// all of a sequence's tokens.

#include "device/cuda/kernels/packs.cuh"
#include "device/cuda/kernels/reduce.cuh"

namespace shoal::cuda {
namespace {

constexpr int kChunkTokens = 16;
constexpr int kThreads = kChunkTokens * kChunkTokens;
constexpr int kWarps = kThreads / kWarpLanes;

// The padding puts neighbouring tokens in different banks.
struct alignas(float4) HeadVector {
  std::array<float, kMaxDeltaHeadSize + 4> values;

  __device__ float4 four_from(int i) const { return *reinterpret_cast<const float4*>(&values[i]); }
};

__device__ float dot(const float4& a, const float4& b) {
  return (a.x * b.x) + (a.y * b.y) + (a.z * b.z) + (a.w * b.w);
}

template <typename T>
using PerToken = std::array<T, kChunkTokens>;
using Columns = std::array<float, kWarpLanes>;

struct Shared {
  PerToken<HeadVector> queries;
  PerToken<HeadVector> keys;
  std::array<Columns, kMaxDeltaHeadSize> state;
  PerToken<Columns> deltas;  // at first v - D S'k
  PerToken<Columns> reads;   // D S'q
  PerToken<PerToken<float>> key_weights;
  PerToken<PerToken<float>> query_weights;
  PerToken<float> decays;
  PerToken<float> betas;
};

class DeltaBlock {
 public:
  __device__ DeltaBlock(const DeltaHeads& heads, const DeltaInputs& inputs)
      : heads_(heads),
        inputs_(inputs),
        shared_(shared_memory<Shared>()),
        head_(blockIdx.y),
        column_((int64_t{blockIdx.z} * kWarpLanes) + lane_index()),
        depth_(static_cast<int>(round_up(heads.key_size, 4))) {}

  __device__ void load_state(const Tensor& states, const StepSequence& sequence) {
    const bool has_past = sequence.context_length > sequence.token_count;
    for (int i = warp_index(); i < depth_; i += kWarps) {
      const bool is_stored = has_past && has_column() && i < heads_.key_size;
      shared_.state[i][lane_index()] = is_stored ? load(states, sequence.state, place_in_state(i)) : 0;
    }
  }

  __device__ void store_state(const Tensor& states, const StepSequence& sequence) const {
    for (int i = warp_index(); i < heads_.key_size && has_column(); i += kWarps) {
      store(states, sequence.state, place_in_state(i), shared_.state[i][lane_index()]);
    }
  }

  __device__ void run_chunk(int first_row, int count, const Tensor& output) {
    for (int i = warp_index(); i < count; i += kWarps) load_token(first_row + i, i);
    __syncthreads();
    weigh_pair(thread_index() / kChunkTokens, thread_index() % kChunkTokens, count);
    for (int i = warp_index(); i < count; i += kWarps) probe_state(first_row + i, i);
    __syncthreads();
    if (warp_index() == 0) solve(count);
    __syncthreads();
    for (int i = warp_index(); i < count && has_column(); i += kWarps) {
      float sum = shared_.reads[i][lane_index()];
      for (int j = 0; j <= i; ++j) sum += shared_.query_weights[i][j] * shared_.deltas[j][lane_index()];
      store(output, first_row + i, (head_ * heads_.value_size) + column_, sum);
    }
    update_state(count);
    __syncthreads();
  }

 private:
  __device__ bool has_column() const { return column_ < heads_.value_size; }
  __device__ int64_t place_in_state(int row) const {
    return (((head_ * heads_.key_size) + row) * heads_.value_size) + column_;
  }
  // Of the tokens after `before`, up to `last`.
  __device__ float decay_between(int before, int last) const {
    float decay = 1;
    for (int i = before + 1; i <= last; ++i) decay *= shared_.decays[i];
    return decay;
  }

  __device__ void load_scaled(const Tensor& source, int row, float length, HeadVector& vector) const {
    const int64_t first = head_ / heads_.group * heads_.key_size;
    float squares = 0;
    for (int i = lane_index(); i < depth_; i += kWarpLanes) {
      vector.values[i] = i < heads_.key_size ? load(source, row, first + i) : 0;
      squares += vector.values[i] * vector.values[i];
    }
    const float factor = length / sqrtf(reduce_lanes<Sum>(squares) + kDeltaEpsilon);
    for (int i = lane_index(); i < depth_; i += kWarpLanes) vector.values[i] *= factor;
  }

  __device__ void load_token(int row, int i) {
    load_scaled(inputs_.queries, row, 1 / sqrtf(static_cast<float>(heads_.key_size)), shared_.queries[i]);
    load_scaled(inputs_.keys, row, 1, shared_.keys[i]);
    if (lane_index() != 0) return;
    const float logit = load(inputs_.decay_logits, row, head_) + heads_.decay_biases[head_];
    const float softplus = fmaxf(logit, 0) + log1pf(expf(-fabsf(logit)));
    shared_.decays[i] = expf(-expf(heads_.log_rates[head_]) * softplus);
    shared_.betas[i] = 1 / (1 + expf(-load(inputs_.beta_logits, row, head_)));
  }

  __device__ void weigh_pair(int i, int j, int count) {
    if (i >= count || j > i) return;
    float with_key = 0;
    float with_query = 0;
    for (int k = 0; k < depth_; k += 4) {
      const float4 earlier = shared_.keys[j].four_from(k);
      with_key += dot(shared_.keys[i].four_from(k), earlier);
      with_query += dot(shared_.queries[i].four_from(k), earlier);
    }
    const float decay = decay_between(j, i);
    shared_.key_weights[i][j] = decay * with_key;
    shared_.query_weights[i][j] = decay * with_query;
  }

  __device__ void probe_state(int row, int i) {
    const int lane = lane_index();
    float with_key = 0;
    float with_query = 0;
    for (int k = 0; k < depth_; k += 4) {
      const float4 state = {shared_.state[k][lane], shared_.state[k + 1][lane], shared_.state[k + 2][lane],
                            shared_.state[k + 3][lane]};
      with_key += dot(shared_.keys[i].four_from(k), state);
      with_query += dot(shared_.queries[i].four_from(k), state);
    }
    const float decay = decay_between(-1, i);
    const float value = has_column() ? load(inputs_.values, row, (head_ * heads_.value_size) + column_) : 0;
    shared_.deltas[i][lane] = value - (decay * with_key);
    shared_.reads[i][lane] = decay * with_query;
  }

  __device__ void solve(int count) {
    for (int i = 0; i < count; ++i) {
      float delta = shared_.deltas[i][lane_index()];
      for (int j = 0; j < i; ++j) delta -= shared_.key_weights[i][j] * shared_.deltas[j][lane_index()];
      shared_.deltas[i][lane_index()] = shared_.betas[i] * delta;
    }
  }

  __device__ void update_state(int count) {
    const int lane = lane_index();
    for (int k = 4 * warp_index(); k < depth_; k += 4 * kWarps) {
      float4 sums = {};
      float decay = 1;
      for (int j = count - 1; j >= 0; decay *= shared_.decays[j--]) {
        const float4 key = shared_.keys[j].four_from(k);
        const float delta = decay * shared_.deltas[j][lane];
        sums = {sums.x + (key.x * delta), sums.y + (key.y * delta), sums.z + (key.z * delta),
                sums.w + (key.w * delta)};
      }
      const std::array<float, 4> added = {sums.x, sums.y, sums.z, sums.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        shared_.state[k + i][lane] = (decay * shared_.state[k + i][lane]) + added[i];
      }
    }
  }

  const DeltaHeads& heads_;
  const DeltaInputs& inputs_;
  Shared& shared_;
  int64_t head_;
  int64_t column_;
  int depth_;  // the key size, padded with zeros
};

// The grid is (sequences, value heads, runs of columns).
__global__ void __launch_bounds__(kThreads)
    delta_rule_kernel(DeltaHeads heads, PagedBatch batch, Tensor states, DeltaInputs inputs, int chunk_tokens,
                      Tensor output) {
  const StepSequence sequence = batch.sequences[blockIdx.x];
  DeltaBlock block(heads, inputs);
  block.load_state(states, sequence);
  for (int first = 0; first < sequence.token_count; first += chunk_tokens) {
    block.run_chunk(sequence.first_row + first, std::min(sequence.token_count - first, chunk_tokens), output);
  }
  if (sequence.context_length > 0) block.store_state(states, sequence);
}

}  // namespace

void delta_rule(const Queue& queue, const DeltaHeads& heads, const PagedBatch& batch, Tensor states,
                const DeltaInputs& inputs, Tensor output) {
  // Where a chunk starts depends on the step, and changes the rounding.
  const int chunk_tokens = queue.is_reproducible ? 1 : kChunkTokens;
  launch<delta_rule_kernel, Shared>(
      queue, {batch.sequence_count, heads.value_count(), ceil_div(heads.value_size, kWarpLanes)}, kThreads,
      heads, batch, states, inputs, chunk_tokens, output);
}

}  // namespace shoal::cuda
