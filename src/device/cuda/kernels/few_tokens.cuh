#pragma once

#include "device/cuda/kernels/reduce.cuh"
#include "device/cuda/kernels/weight_feeds.cuh"

// How a thread block multiplies 256 rows of a matrix by a few tokens, on tensor cores. Each weight is used by
// one warp; inputs, which all warps use, pass through shared memory.

namespace shoal::cuda {

// More tokens need more registers.
template <typename Total>
constexpr int resident_blocks(int groups) {
  return groups * sizeof(Total) <= 2 * sizeof(float) ? 2 : 1;
}

// The padding puts two quads' loads in different banks.
template <int kGroups, typename Form>
using StageInputs =
    std::array<std::array<uint4, (kStageBlocks * Form::kPacks) + 4>, size_t{kGroups} * kGroupTokens>;

template <int kGroups, typename Feed>
struct FewShared {
  using IsOptional = std::is_same<Feed, PipelinedFeed>;

  LevelTable<typename Feed::Form> table;
  std::array<StageInputs<kGroups, typename Feed::Form>, Feed::kDepth> inputs;
  typename Feed::Shared weights;
  CodeBook book;
  bool is_last_split;
};

// A thread copies the same pack of several tokens. Absent tokens, and packs past the row's end, are zeros.
template <typename Form, typename RowOf, typename Stage>
__device__ void fetch_inputs(const Tensor& input, const RowOf& row_of, int stage, Stage& shared) {
  constexpr int kTokens = std::tuple_size_v<Stage>;
  constexpr int kStagePacks = kStageBlocks * Form::kPacks;
  const auto stride = static_cast<unsigned>(input.stride) / kPackValues;
  const int place = thread_index() % kStagePacks;
  const int pack = (stage * kStagePacks) + place;
#pragma unroll
  for (int first = 0; first < kTokens; first += kFewThreads / kStagePacks) {
    const int token = first + (thread_index() / kStagePacks);
    const bool is_present =
        token < static_cast<int>(input.rows) && pack * kPackValues < static_cast<int>(input.cols);
    const uint4* source =
        static_cast<const uint4*>(input.data) + (is_present ? (row_of(token) * stride) + pack : 0);
    if (token < kTokens) start_copy(&shared[token][place], source, is_present);
  }
}

template <int kGroups, typename Four = float4>
using Sums = std::array<std::array<Four, kGroups>, kWarpTiles>;

struct ExactFour {
  double x, y, z, w;
};

template <typename Total>
using FourOf = std::conditional_t<std::is_same_v<Total, double>, ExactFour, float4>;

template <int kGroups>
__device__ void move_to_exact(Sums<kGroups>& sums, Sums<kGroups, ExactFour>& exact) {
#pragma unroll
  for (int i = 0; i < kWarpTiles * kGroups; ++i) {
    const float4& term = sums[i / kGroups][i % kGroups];
    ExactFour& sum = exact[i / kGroups][i % kGroups];
    sum = {sum.x + on_grid(term.x), sum.y + on_grid(term.y), sum.z + on_grid(term.z),
           sum.w + on_grid(term.w)};
  }
  sums = {};
}

// For rows g and g + 8.
struct SpanScaling {
  float2 scales;
  uint32_t offsets;  // minus the zero points, as bfloat16
};

template <typename Form>
using BlockScaling = std::array<SpanScaling, Form::kSpans>;

// Takes a block's scales from the lane that has loaded them, and its zero points out of the levels. The
// differences are small integers, and so exact.
template <typename Form>
__device__ std::array<float2, Form::kSpans> share_scaling(const BlockScaling<Form>& own, int holder,
                                                          BlockFragments<Form>& levels) {
  constexpr int kSpanFragments = Form::kFragments / Form::kSpans;
  std::array<float2, Form::kSpans> scales = {};
#pragma unroll
  for (int span = 0; span < Form::kSpans; ++span) {
    scales[span] = {__shfl_sync(kAllLanes, own[span].scales.x, holder),
                    __shfl_sync(kAllLanes, own[span].scales.y, holder)};
    if constexpr (Form::kHasZeroPoints) {
      const uint32_t offsets = __shfl_sync(kAllLanes, own[span].offsets, holder);
      const uint32_t upper = (offsets & 0xFFFF) * 0x10001;
      const uint32_t lower = (offsets >> 16) * 0x10001;
#pragma unroll
      for (int i = 0; i < kSpanFragments; ++i) {
        uint4& pairs = levels[(span * kSpanFragments) + i];
        pairs = {add_bf16_pairs(pairs.x, upper), add_bf16_pairs(pairs.y, lower),
                 add_bf16_pairs(pairs.z, upper), add_bf16_pairs(pairs.w, lower)};
      }
    }
  }
  return scales;
}

template <int kGroups, typename Form, typename EndBlock>
__device__ void multiply_stage(const LevelTable<Form>& table, const StageWeights<Form>& weights,
                               const BlockScaling<Form>& own_scaling,
                               const StageInputs<kGroups, Form>& inputs, Sums<kGroups>& sums,
                               EndBlock end_block) {
  // With many tokens, overlapping the blocks would take more registers than there are.
#pragma unroll(kGroups > 4 ? 1 : kStageBlocks)
  for (int block = 0; block < kStageBlocks; ++block) {
    std::array<BlockFragments<Form>, kWarpTiles> fragments = {};
    std::array<std::array<float2, Form::kSpans>, kWarpTiles> scales = {};
#pragma unroll
    for (int tile = 0; tile < kWarpTiles; ++tile) {
      const auto [first, second] = weights.codes[tile];  // an index would put them in memory
      fragments[tile] = table.decode(block == 0 ? uint4(first) : uint4(second));
      scales[tile] = share_scaling<Form>(own_scaling, (4 * quad_index()) + (tile * kStageBlocks) + block,
                                         fragments[tile]);
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const BlockInputs<Form> values = load_block_inputs<Form>(
          &inputs[(group * kGroupTokens) + quad_index()][(block * Form::kPacks) + index_in_quad()]);
#pragma unroll
      for (int i = 0; i < kWarpTiles * Form::kSpans; ++i) {
        const int tile = i / Form::kSpans;
        const float4 product = multiply_span<Form>(fragments[tile], values, i % Form::kSpans);
        const float2 scale = scales[tile][i % Form::kSpans];
        float4& sum = sums[tile][group];
        sum.x += product.x * scale.x;
        sum.y += product.y * scale.x;
        sum.z += product.z * scale.y;
        sum.w += product.w * scale.y;
      }
    }
    end_block(block);
  }
}

__device__ inline float4 load_partial(const float4* four) { return __ldcg(four); }
__device__ inline ExactFour load_partial(const ExactFour* four) {
  return {__ldcg(&four->x), __ldcg(&four->y), __ldcg(&four->z), __ldcg(&four->w)};
}

// Where the grid's y splits the inputs.
template <typename Total>
struct Splits {
  FourOf<Total>* partial = nullptr;  // [x][y][tile and group][thread]
  unsigned* arrivals = nullptr;      // [x]
};

// Returns whether this is the last split to end. Its `totals` are then those of all, added in their order.
template <int kGroups, typename Total>
__device__ bool join_splits(const Splits<Total>& splits, bool& shared, Sums<kGroups, FourOf<Total>>& totals) {
  constexpr int kFours = kWarpTiles * kGroups;
  const auto place = [&](int64_t split, int i) {
    return splits.partial + (((((int64_t{blockIdx.x} * gridDim.y) + split) * kFours) + i) * kFewThreads) +
           thread_index();
  };
#pragma unroll
  for (int i = 0; i < kFours; ++i) *place(blockIdx.y, i) = totals[i / kGroups][i % kGroups];
  if (!is_last_to_arrive(splits.arrivals + blockIdx.x, static_cast<int>(gridDim.y), shared)) return false;
  totals = {};
#pragma unroll(kGroups * sizeof(Total) <= 2 * sizeof(float) ? 4 : 1)
  for (unsigned split = 0; split < gridDim.y; ++split) {
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      const FourOf<Total> term = load_partial(place(split, i));
      FourOf<Total>& sum = totals[i / kGroups][i % kGroups];
      sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
    }
  }
  return true;
}

// Calls write(row of the tile, token, the first tile's sum, the second's) for the lane's sums.
template <int kGroups, typename Four, typename Write>
__device__ void for_each_sum(const Sums<kGroups, Four>& sums, int64_t tokens, Write write) {
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const int token = (group * kGroupTokens) + (2 * index_in_quad());
    const Four& first = sums[0][group];
    const Four& second = sums[1][group];
    if (token < tokens) {
      write(quad_index(), token, first.x, second.x);
      write(quad_index() + kHalfTile, token, first.z, second.z);
    }
    if (token + 1 < tokens) {
      write(quad_index(), token + 1, first.y, second.y);
      write(quad_index() + kHalfTile, token + 1, first.w, second.w);
    }
  }
}

template <int kGroups, typename Total>
__device__ void store_sums(const TileHeader& first, const TileHeader& second,
                           const Sums<kGroups, FourOf<Total>>& totals, const Epilogue& epilogue) {
  if constexpr (std::is_same_v<Total, float>) {
    if (epilogue.gate.is_present()) {
      for_each_sum<kGroups>(totals, epilogue.output.rows, [&](int row, int token, float value, float gate) {
        store_gated(epilogue, first, row, token, value, gate);
      });
      return;
    }
  }
  for_each_sum<kGroups>(totals, epilogue.output.rows,
                        [&](int row, int token, Total of_first, Total of_second) {
                          store_output(epilogue, first, row, token, of_first);
                          store_output(epilogue, second, row, token, of_second);
                        });
}

// Which of a row's `count` stages are this split's.
struct SplitStages {
  __device__ explicit SplitStages(int count)
      : first(static_cast<int>(blockIdx.y * count / gridDim.y)),
        end(static_cast<int>((blockIdx.y + 1) * count / gridDim.y)) {}

  int first;
  int end;
};

// A thread block's work: the matrix's rows of that number, times the rows `row_of(0)` and so on of the input.
// A Total of double is an exact sum, to which every `term_blocks` blocks of a stage give a term.
template <int kGroups, typename Total, typename Feed, typename RowOf>
__device__ void multiply_row_block(const TiledMatrix& matrix, int row_block, int term_blocks,
                                   const Tensor& input, const RowOf& row_of, const Splits<Total>& splits,
                                   const Epilogue& epilogue, FewShared<kGroups, Feed>& shared) {
  using Form = typename Feed::Form;
  constexpr bool kIsExact = std::is_same_v<Total, double>;
  constexpr int kAhead = Feed::kDepth - 1;
  const auto [first_stage, end_stage] = SplitStages((matrix.blocks + kStageBlocks - 1) / kStageBlocks);
  const WarpTiles tiles(matrix, row_block);
  Feed feed;

#pragma unroll
  for (int ahead = 0; ahead < kAhead; ++ahead) {
    if (ahead == 0 || first_stage + ahead < end_stage) feed.fetch(tiles, first_stage + ahead, shared.weights);
  }
  copy_book(*matrix.book, shared.book);
  shared.table.fill(*matrix.book);
  wait_for_previous_kernel();
#pragma unroll
  for (int ahead = 0; ahead < kAhead; ++ahead) {
    const int stage = first_stage + ahead;
    if (stage < end_stage) fetch_inputs<Form>(input, row_of, stage, shared.inputs[stage % Feed::kDepth]);
    end_copy_group();
  }

  Sums<kGroups> sums = {};
  Sums<kGroups, FourOf<Total>> totals = {};
  const auto end_block = [&]([[maybe_unused]] int block) {
    if constexpr (kIsExact) {
      if (block + 1 >= term_blocks) move_to_exact<kGroups>(sums, totals);
    }
  };
  for (int stage = first_stage; stage < end_stage; ++stage) {
    finish_copy_groups<kAhead - 1>();
    __syncthreads();
    const StageWeights<Form> weights = feed.take(stage, shared.weights);
    BlockScaling<Form> scaling = {};
#pragma unroll
    for (int span = 0; span < Form::kSpans; ++span) {
      const auto [scales, zero_points] = decode_scales(matrix, Feed::scale_form(matrix), shared.book,
                                                       tiles.header.offset, weights.scales[span]);
      scaling[span] = {scales, pack_bf16(-zero_points.x, -zero_points.y)};
    }
    if (const int next = stage + kAhead; next < end_stage) {
      feed.fetch(tiles, next, shared.weights);
      fetch_inputs<Form>(input, row_of, next, shared.inputs[next % Feed::kDepth]);
    }
    end_copy_group();
    multiply_stage<kGroups>(shared.table, weights, scaling, shared.inputs[stage % Feed::kDepth], sums,
                            end_block);
  }
  if constexpr (!kIsExact) totals = sums;
  if (gridDim.y > 1 && !join_splits<kGroups>(splits, shared.is_last_split, totals)) return;
  const auto header_of = [&](int tile) { return tile < matrix.tiles ? matrix.headers[tile] : TileHeader(); };
  store_sums<kGroups, Total>(header_of(tiles.first), header_of(tiles.first + 1), totals, epilogue);
}

// The grid for so many row blocks of `blocks` each. Their inputs are split until they would fill the GPU
// `waves` times, and `splits` gets the buffers for that.
template <int kGroups, typename Total>
Grid split_grid(Queue queue, int64_t row_blocks, int64_t blocks, int waves, Splits<Total>& splits) {
  constexpr int64_t kLeastSplitBlocks = int64_t{2} * kStageBlocks;
  const DType dtype = std::is_same_v<Total, double> ? DType::f64 : DType::f32;
  const int64_t split_sums = row_blocks * kFewWarps * kWarpTiles * kTileRows * kGroups * kGroupTokens;
  int64_t count =
      std::min({int64_t{waves} * queue.multiprocessors * resident_blocks<Total>(kGroups) / row_blocks,
                blocks / kLeastSplitBlocks, queue.scratch_bytes / (split_sums * size_of(dtype))});
  if (count == 0 || row_blocks > kArrivalCounters) count = 1;
  if (count > 1) {
    splits = {static_cast<FourOf<Total>*>(queue.take(count, split_sums, dtype).data), queue.arrivals};
  }
  return {.x = row_blocks, .y = count, .may_start_early = true};
}

constexpr int64_t row_blocks_of(int64_t tiles) { return ceil_div(tiles, int64_t{kFewWarps} * kWarpTiles); }

}  // namespace shoal::cuda
