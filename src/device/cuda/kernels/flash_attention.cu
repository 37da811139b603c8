// Attention on tensor cores, with a running softmax, for prompts, decoding and images alike.
//
// A thread block takes one key/value head and 64 queries of one sequence, numbered by token and then by the
// heads that read this one. A decoded token's heads thus share each load of a page. Where that makes too few
// blocks to fill the GPU, the pages are split among several, and the last to end joins their results.

#include "device/cuda/kernels/pages.cuh"

namespace shoal::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kWarpQueries = 16;
constexpr int kBlockQueries = kWarps * kWarpQueries;
constexpr int kMaxSize = 256;

// What each split leaves for each head of each row.
struct Partial {
  __device__ int64_t index(const Attention& attention, int split, int row, int head) const {
    return (((row * attention.heads.query_count) + head) * splits) + split;
  }

  int splits = 1;
  float* outputs = nullptr;     // [index][value], as if the split were all
  float* log_totals = nullptr;  // to base 2
  unsigned* arrivals = nullptr;
};

// The padding puts the eight rows of a matrix load in different banks.
template <int kSize>
using PageRows = std::array<std::array<uint4, (kSize / kPackValues) + 1>, kPageKeys>;

template <int kSize>
struct Shared {
  // Registers hold a query's first 128 values, in fragments of 16. Each thread parks the rest here.
  static constexpr int kHeldFragments = std::min(kSize, 128) / 16;

  std::array<std::array<uint4, kThreads>, (kSize / 16) - kHeldFragments> parked_queries;
  std::array<PageRows<kSize>, 2> keys;
  std::array<PageRows<kSize>, 2> values;
  bool is_last_split;
};

// One of a lane's two queries.
struct Query {
  int row = -1;  // negative if there is none
  int head = 0;
  Visible visible;
  float peak = kLowest;
  float total = 0;  // of this lane's weights
};

constexpr int readers_per_kv(const Heads& heads) {
  return static_cast<int>(std::min(heads.group, heads.query_count));
}

// Leaves each sequence enough blocks without a sum over those before it, which a recorded launch cannot know.
constexpr int first_block_of(int sequence, int first_row, int readers) {
  return (first_row * readers / kBlockQueries) + sequence;
}

// Of what any of the sequence's tokens from `first` to `last` sees. Only a block lets one see beyond the
// last.
__device__ inline int visible_end(const Attention& attention, const StepSequence& sequence, int first,
                                  int last) {
  int end = visible_to(attention, sequence, last).end;
#pragma unroll 1
  for (int token = first; token < last && attention.batch.block_ends != nullptr; ++token) {
    end = std::max(end, attention.batch.block_ends[sequence.first_row + token]);
  }
  return end;
}

// Zeros beyond `count` rows, where a page may hold anything, and beyond the head's size.
template <int kSize>
__device__ void fetch_rows(const Tensor& source, int count, PageRows<kSize>& shared) {
  constexpr int kPacks = kSize / kPackValues;
  const auto stride = static_cast<unsigned>(source.stride) / kPackValues;
  const int pack = thread_index() % kPacks;
  const int rows = pack * kPackValues < static_cast<int>(source.cols) ? count : 0;
#pragma unroll
  for (int first = 0; first < kPageKeys; first += kThreads / kPacks) {
    const int row = first + (thread_index() / kPacks);
    start_copy(&shared[row][pack],
               static_cast<const uint4*>(source.data) + (row < rows ? (row * stride) + pack : 0), row < rows);
  }
}

// The value at `place` in one of a lone token's heads, once it is rotated.
__device__ inline float rotated(const Attention& attention, const Tensor& heads, int64_t head, int place) {
  const auto pairs = static_cast<int>(attention.angles.cols / 2);
  const int64_t start = head * attention.heads.size;
  if (place >= 2 * pairs) return load(heads, 0, start + place);
  const int pair = place < pairs ? place : place - pairs;
  const float first = load(heads, 0, start + pair);
  const float second = load(heads, 0, start + pairs + pair);
  const float cosine = load(attention.angles, 0, pair);
  const float sine = load(attention.angles, 0, pairs + pair);
  return place < pairs ? (first * cosine) - (second * sine) : (second * cosine) + (first * sine);
}

// Rotates a lone token's queries for this key/value head into `buffer`, and returns a view in which they have
// their usual columns. If `caches`, its key and value go to their slot.
__device__ inline Tensor take_lone_token(const Attention& attention, int kv, bool caches, void* buffer) {
  const auto size = static_cast<int>(attention.heads.size);
  const Range heads = attention.heads.readers_of(kv);
  const Tensor queries = {buffer, 1, heads.size() * size, 0, DType::bf16};
  const int slot = *attention.slots;
  for (int place = thread_index(); place < size; place += kThreads) {
    if (caches && slot >= 0) {
      const Page page = cache_page(attention.cache, attention.heads, slot / kPageKeys, kv);
      const float value = load(attention.values, 0, (kv * size) + place);
      store(page.keys, slot % kPageKeys, place, rotated(attention, attention.keys, kv, place));
      store(page.values, slot % kPageKeys, place, value);
    }
#pragma unroll 4
    for (int64_t head = 0; head < heads.size(); ++head) {
      store(queries, 0, (head * size) + place,
            rotated(attention, attention.queries, heads.begin + head, place));
    }
  }
  __syncthreads();
  return queries.column_range({-heads.begin * size, queries.cols});
}

// A warp's 16 queries, of which a lane has part of two: g and g + 8.
template <int kSize>
class WarpAttention {
 public:
  __device__ WarpAttention(const Tensor& queries, int64_t size, const Query& upper, const Query& lower)
      : upper_(upper), lower_(lower) {
    const auto pair_at = [&](const Query& query, int place) -> uint32_t {
      const int column = place + (2 * index_in_quad());
      if (query.row < 0 || column >= size) return 0;
      return *static_cast<const uint32_t*>(queries.address(query.row, (query.head * size) + column));
    };
#pragma unroll
    for (int i = 0; i < kSize / 16; ++i) {
      query_fragment(i) = {pair_at(upper, 16 * i), pair_at(lower, 16 * i), pair_at(upper, (16 * i) + 8),
                           pair_at(lower, (16 * i) + 8)};
    }
  }

  __device__ void add_page(const Attention& attention, int origin, int first_position,
                           const PageRows<kSize>& keys, const PageRows<kSize>& values) {
    const float scale = attention.heads.score_scale * kLog2OfE;
    Scores scores = score(keys);
    if (const int32_t* block_ends = attention.batch.block_ends; block_ends != nullptr) {
      hide_gaps<&float4::x, &float4::y>(upper_, block_ends, origin, first_position, scores);
      hide_gaps<&float4::z, &float4::w>(lower_, block_ends, origin, first_position, scores);
    }
    const float upper_decay = weigh<&float4::x, &float4::y>(upper_, first_position, scale, scores);
    const float lower_decay = weigh<&float4::z, &float4::w>(lower_, first_position, scale, scores);
#pragma unroll
    for (float4& sum : sums_) {
      sum = {sum.x * upper_decay, sum.y * upper_decay, sum.z * lower_decay, sum.w * lower_decay};
    }
    add_values(scores, values);
  }

  __device__ void finish(const Attention& attention, const Partial& partial, bool is_split) const {
    write<&float4::x, &float4::y>(upper_, attention, partial, is_split);
    write<&float4::z, &float4::w>(lower_, attention, partial, is_split);
  }

 private:
  using Scores = std::array<float4, kPageKeys / 8>;
  using Member = float float4::*;
  static constexpr int kHeld = Shared<kSize>::kHeldFragments;

  __device__ uint4& query_fragment(int index) {
    return index < kHeld ? queries_[index]
                         : shared_memory<Shared<kSize>>().parked_queries[index - kHeld][thread_index()];
  }

  __device__ Scores score(const PageRows<kSize>& keys) {
    Scores scores = {};
#pragma unroll
    for (int i = 0; i < kSize / 32; ++i) {
      const uint4 low = query_fragment(2 * i);
      const uint4 high = query_fragment((2 * i) + 1);
#pragma unroll
      for (int run = 0; run < kPageKeys / 8; ++run) {
        const uint4 pairs =
            load_matrices(&keys[(8 * run) + (lane_index() % 8)][(4 * i) + (lane_index() / 8)]);
        multiply_add(low, {pairs.x, pairs.y}, scores[run]);
        multiply_add(high, {pairs.z, pairs.w}, scores[run]);
      }
    }
    return scores;
  }

  template <Member kEven, Member kOdd>
  __device__ static void hide_gaps(const Query& query, const int32_t* block_ends, int origin,
                                   int first_position, Scores& scores) {
    const auto is_hidden = [&](int position) {
      return position < query.visible.end &&
             is_in_gap(block_ends, query.row, query.visible, origin + position);
    };
#pragma unroll
    for (int run = 0; run < kPageKeys / 8; ++run) {
      const int position = first_position + (8 * run) + (2 * index_in_quad());
      if (is_hidden(position)) scores[run].*kEven = kLowest;
      if (is_hidden(position + 1)) scores[run].*kOdd = kLowest;
    }
  }

  // Turns one query's scores into weights. Returns the factor by which its earlier ones shrink.
  // `scale` is positive.
  template <Member kEven, Member kOdd>
  __device__ static float weigh(Query& query, int first_position, float scale, Scores& scores) {
    if (!query.visible.contains(first_position) || !query.visible.contains(first_position + kPageKeys - 1)) {
#pragma unroll
      for (int run = 0; run < kPageKeys / 8; ++run) {
        const int position = first_position + (8 * run) + (2 * index_in_quad());
        if (!query.visible.contains(position)) scores[run].*kEven = kLowest;
        if (!query.visible.contains(position + 1)) scores[run].*kOdd = kLowest;
      }
    }
    float highest = kLowest;
#pragma unroll
    for (const float4& pair : scores) highest = fmaxf(highest, fmaxf(pair.*kEven, pair.*kOdd));
    const float peak = fmaxf(query.peak, reduce_lanes<Largest, 4>(highest) * scale);
    const float origin = softmax_origin(peak);
    const float decay = quick_exp2(query.peak - origin);
    query.peak = peak;
    query.total *= decay;
#pragma unroll
    for (float4& pair : scores) {
      pair.*kEven = quick_exp2((pair.*kEven * scale) - origin);
      pair.*kOdd = quick_exp2((pair.*kOdd * scale) - origin);
      query.total += pair.*kEven + pair.*kOdd;
    }
    return decay;
  }

  // Two neighbouring results of a matmul lie just as the left factor of the next needs them.
  __device__ void add_values(const Scores& weights, const PageRows<kSize>& values) {
#pragma unroll
    for (int run = 0; run < kPageKeys / 16; ++run) {
      const float4& low = weights[size_t{2} * run];
      const float4& high = weights[(2 * run) + 1];
      const uint4 packed = {pack_bf16(low.x, low.y), pack_bf16(low.z, low.w), pack_bf16(high.x, high.y),
                            pack_bf16(high.z, high.w)};
#pragma unroll
      for (int i = 0; i < kSize / 16; ++i) {
        const uint4 pairs = load_matrices_transposed(
            &values[(16 * run) + (lane_index() % 16)][(2 * i) + (lane_index() / 16)]);
        multiply_add(packed, {pairs.x, pairs.y}, sums_[2 * i]);
        multiply_add(packed, {pairs.z, pairs.w}, sums_[(2 * i) + 1]);
      }
    }
  }

  template <Member kEven, Member kOdd>
  __device__ void write(const Query& query, const Attention& attention, const Partial& partial,
                        bool is_split) const {
    const float total = reduce_lanes<Sum, 4>(query.total);
    if (query.row < 0) return;
    const int64_t size = attention.heads.size;
    const int64_t index = partial.index(attention, static_cast<int>(blockIdx.z), query.row, query.head);
    if (is_split && index_in_quad() == 0) partial.log_totals[index] = query.peak + log2f(total);
    const float factor = softmax_factor(total);
#pragma unroll
    for (int i = 0; i < kSize / 8; ++i) {
      const int column = (8 * i) + (2 * index_in_quad());
      const float2 pair = {sums_[i].*kEven * factor, sums_[i].*kOdd * factor};
      if (column >= size) continue;
      if (is_split) {
        *reinterpret_cast<float2*>(partial.outputs + (index * size) + column) = pair;
      } else {
        *static_cast<uint32_t*>(attention.output.address(query.row, (query.head * size) + column)) =
            pack_bf16(pair.x, pair.y);
      }
    }
  }

  Query upper_;
  Query lower_;
  std::array<uint4, kHeld> queries_ = {};
  std::array<float4, kSize / 8> sums_ = {};
};

// Four neighbouring values of a query's output, from those of the first `splits`.
__device__ inline void join_splits(const Attention& attention, const Partial& partial, int splits,
                                   const Query& query, int column) {
  const int64_t size = attention.heads.size;
  const int64_t first = partial.index(attention, 0, query.row, query.head);
  float peak = kLowest;
  float total = 0;
  float4 sum = {};
#pragma unroll 8
  for (int split = 0; split < splits; ++split) {
    const float log_total = __ldcg(partial.log_totals + first + split);
    const float4 term =
        __ldcg(reinterpret_cast<const float4*>(partial.outputs + ((first + split) * size) + column));
    const float origin = softmax_origin(fmaxf(peak, log_total));
    const float decay = quick_exp2(peak - origin);
    const float weight = quick_exp2(log_total - origin);
    peak = fmaxf(peak, log_total);
    total = (total * decay) + weight;
    sum = {(sum.x * decay) + (weight * term.x), (sum.y * decay) + (weight * term.y),
           (sum.z * decay) + (weight * term.z), (sum.w * decay) + (weight * term.w)};
  }
  const float factor = softmax_factor(total);
  *static_cast<uint2*>(attention.output.address(query.row, (query.head * size) + column)) = {
      pack_bf16(sum.x * factor, sum.y * factor), pack_bf16(sum.z * factor, sum.w * factor)};
}

// With 0, the compiler chooses. It would spill registers to fit three blocks of heads of 128, for which only
// Hopper has the shared memory.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
constexpr int kResidentBlocksOf128 = 2;
#else
constexpr int kResidentBlocksOf128 = 0;
#endif

// The grid is (blocks of queries, key/value heads, splits). Heads are padded to kSize.
template <int kSize>
__global__ void __launch_bounds__(kThreads, kSize == 128 ? kResidentBlocksOf128 : 0)
    flash_attention_kernel(Attention attention, Partial partial) {
  let_next_kernel_start();
  auto& shared = shared_memory<Shared<kSize>>();
  const auto kv = static_cast<int>(blockIdx.y);
  const int readers = readers_per_kv(attention.heads);
  const auto start_of = [&](int index) {
    return first_block_of(index, sequence_at(attention, index).first_row, readers);
  };
  const int sequence_index = find_sequence(attention, static_cast<int>(blockIdx.x), start_of);
  const StepSequence sequence = sequence_at(attention, sequence_index);
  const int first_query = (static_cast<int>(blockIdx.x) - start_of(sequence_index)) * kBlockQueries;
  const int end_query = std::min(first_query + kBlockQueries, sequence.token_count * readers);
  wait_for_previous_kernel();
  if (first_query >= end_query) return;

  const auto query_at = [&](int number) -> Query {
    const Range heads = attention.heads.readers_of(kv);
    const int head = static_cast<int>(heads.begin) + (number % readers);
    if (number >= end_query || head >= heads.end) return {};
    // The sink counts as a key that one lane of the first split has seen.
    const float sink = blockIdx.z == 0 ? sink_of(attention.heads, head) * kLog2OfE : kLowest;
    return {sequence.first_row + (number / readers), head, visible_to(attention, sequence, number / readers),
            sink, sink != kLowest && index_in_quad() == 0 ? 1.0F : 0.0F};
  };
  const int first_seen = visible_to(attention, sequence, first_query / readers).begin / kPageKeys;
  const int end_position = visible_end(attention, sequence, first_query / readers, (end_query - 1) / readers);
  const int seen = ((end_position + kPageKeys - 1) / kPageKeys) - first_seen;
  const int splits = std::clamp(seen, 1, partial.splits);
  const auto split = static_cast<int>(blockIdx.z);
  if (split >= splits) return;
  const int first_page = first_seen + (seen * split / splits);
  const int end_page = first_seen + (seen * (split + 1) / splits);

  // Only the last split reads the newest page. The second page's buffer is free until the loop's first
  // barrier.
  const Tensor queries = attention.slots == nullptr
                             ? attention.queries
                             : take_lone_token(attention, kv, /*caches=*/split + 1 == splits,
                                               &shared.keys[(first_page + 1) & 1]);
  const int warp_query = first_query + (warp_index() * kWarpQueries);
  WarpAttention<kSize> warp(queries, attention.heads.size, query_at(warp_query + quad_index()),
                            query_at(warp_query + quad_index() + 8));
  const auto fetch = [&](int index) {
    if (index >= end_page) return;
    const Page page = page_at(attention, sequence, index, kv);
    fetch_rows<kSize>(page.keys, end_position - (index * kPageKeys), shared.keys[index & 1]);
    fetch_rows<kSize>(page.values, end_position - (index * kPageKeys), shared.values[index & 1]);
  };
  fetch(first_page);
  for (int index = first_page; index < end_page; ++index) {
    finish_copies();
    __syncthreads();
    fetch(index + 1);
    if (warp_query >= end_query) continue;
    warp.add_page(attention, origin_of(sequence), index * kPageKeys, shared.keys[index & 1],
                  shared.values[index & 1]);
  }
  warp.finish(attention, partial, splits > 1);

  if (splits == 1 ||
      !is_last_to_arrive(&partial.arrivals[(blockIdx.x * gridDim.y) + kv], splits, shared.is_last_split)) {
    return;
  }
  const auto fours = static_cast<int>(attention.heads.size / 4);
  for (int i = thread_index(); i < (end_query - first_query) * fours; i += kThreads) {
    const Query query = query_at(first_query + (i / fours));
    if (query.row >= 0) join_splits(attention, partial, splits, query, 4 * (i % fours));
  }
}

template <int kSize>
void launch_flash(Queue queue, const Attention& attention) {
  constexpr int64_t kBlocksPerMultiprocessor = 3;
  const Heads& heads = attention.heads;
  const int64_t blocks = first_block_of(static_cast<int>(attention.batch.sequence_count),
                                        static_cast<int>(attention.queries.rows), readers_per_kv(heads));
  const int64_t queries = attention.queries.rows * heads.query_count;
  // The count may not depend on the contexts' lengths, which change between runs of a CUDA graph.
  const int64_t splits =
      std::min({kBlocksPerMultiprocessor * queue.multiprocessors / (blocks * heads.kv_count),
                queue.scratch_bytes / (queries * (heads.size + 1) * size_of(DType::f32)),
                int64_t{queue.choices->max_attention_splits}});
  Partial partial;
  if (splits > 1 && !queue.is_reproducible && blocks * heads.kv_count <= kArrivalCounters) {
    float* buffer = queue.take(splits * queries, heads.size + 1, DType::f32).row(0);
    partial = {static_cast<int>(splits), buffer, buffer + (splits * queries * heads.size), queue.arrivals};
  }
  launch<flash_attention_kernel<kSize>, Shared<kSize>>(
      queue, {blocks, heads.kv_count, partial.splits, /*may_start_early=*/true}, kThreads, attention,
      partial);
}

}  // namespace

bool suits_flash_attention(const Attention& attention) {
  const auto suits = [](const Tensor& tensor) { return tensor.dtype == DType::bf16 && is_packable(tensor); };
  // One of several tokens may read a slot that another writes.
  const bool is_lone = attention.queries.rows == 1 && readers_per_kv(attention.heads) <= kPageKeys;
  return (attention.slots == nullptr || is_lone) && attention.heads.size <= kMaxSize &&
         attention.heads.size % kPackValues == 0 && suits(attention.queries) && suits(attention.output) &&
         (attention.is_cached() ? attention.cache.dtype == DType::bf16
                                : suits(attention.keys) && suits(attention.values));
}

void flash_attention(const Queue& queue, const Attention& attention) {
  if (attention.heads.size <= 64) {
    launch_flash<64>(queue, attention);
  } else if (attention.heads.size <= 128) {
    launch_flash<128>(queue, attention);
  } else {
    launch_flash<kMaxSize>(queue, attention);
  }
}

}  // namespace shoal::cuda
