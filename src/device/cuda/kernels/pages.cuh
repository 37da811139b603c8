#pragma once

#include "device/cuda/kernels/packs.cuh"
#include "device/cuda/kernels/reduce.cuh"

// Where attention finds its keys and values. A page of the cache is [key/value head][keys,
// values][token][value].

namespace shoal::cuda {

inline constexpr int kPageKeys = kPageTokens;

// Up to kPageKeys rows of one head.
struct Page {
  Tensor keys;
  Tensor values;
};

__device__ inline Page cache_page(const KvCache& cache, const Heads& heads, int64_t page, int64_t kv) {
  const Tensor all = {cache.pages, 0, heads.size, heads.size, cache.dtype};
  const Range keys = Range{0, kPageKeys}.shifted(((page * heads.kv_count) + kv) * 2 * kPageKeys);
  return {all.row_range(keys), all.row_range(keys.shifted(kPageKeys))};
}

// A sequence of the batch or, without a cache, a group. Then `first_page` is its first row of keys.
__device__ inline StepSequence sequence_at(const Attention& attention, int index) {
  if (attention.is_cached()) return attention.batch.sequences[index];
  const auto groups = static_cast<int>(attention.batch.sequence_count);
  const int queries = static_cast<int>(attention.queries.rows) / groups;
  const int keys = static_cast<int>(attention.keys.rows) / groups;
  return {index * queries, queries, keys, index * keys};
}

// The last sequence whose `start(index)` is at most `place`. Starts must rise.
template <typename Start>
__device__ int find_sequence(const Attention& attention, int place, Start start) {
  int low = 0;
  for (auto high = static_cast<int>(attention.batch.sequence_count); high - low > 1;) {
    const int middle = (low + high) / 2;
    (start(middle) <= place ? low : high) = middle;
  }
  return low;
}

// The sequence's keys and values from position index * kPageKeys on.
__device__ inline Page page_at(const Attention& attention, const StepSequence& sequence, int index, int kv) {
  if (attention.is_cached()) {
    return cache_page(attention.cache, attention.heads, attention.batch.pages[sequence.first_page + index],
                      kv);
  }
  const Range rows = Range{0, kPageKeys}.shifted(sequence.first_page + (index * kPageKeys));
  const Range columns = Range{0, attention.heads.size}.shifted(kv * attention.heads.size);
  return {attention.keys.row_range(rows).column_range(columns),
          attention.values.row_range(rows).column_range(columns)};
}

// Positions of keys.
struct Visible {
  __device__ bool contains(int position) const { return begin <= position && position < end; }

  int begin = 0;
  int end = 0;
};

// What the sequence's `token`, counted within this step, attends to, but for any gaps in its block.
__device__ inline Visible visible_to(const Attention& attention, const StepSequence& sequence, int token) {
  if (!attention.is_cached()) return {0, sequence.context_length};
  const int end = sequence.context_length - sequence.token_count + token + 1;
  const bool is_cut = attention.window > 0 && attention.window < end;
  const int32_t* block_ends = attention.batch.block_ends;
  return {is_cut ? end - static_cast<int>(attention.window) : 0,
          block_ends != nullptr ? std::max(end, block_ends[sequence.first_row + token]) : end};
}

// The step's row that has, or would have, the sequence's position 0.
__device__ inline int origin_of(const StepSequence& sequence) {
  return sequence.first_row + sequence.token_count - sequence.context_length;
}

// Whether a row that lies within `visible` is hidden from `row` all the same, as a later one of no block.
__device__ inline bool is_in_gap(const int32_t* block_ends, int row, const Visible& visible, int key_row) {
  return key_row > row && block_ends[key_row] != visible.end;
}

// -infinity if the head has none.
__device__ inline float sink_of(const Heads& heads, int64_t head) {
  return heads.sinks != nullptr ? heads.sinks[head] : kLowest;
}

// Padding sees nothing, and gives zeros.
__device__ inline float softmax_factor(float total) { return total == 0 ? 0 : 1 / total; }

}  // namespace shoal::cuda
