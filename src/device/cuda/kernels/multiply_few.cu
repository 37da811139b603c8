// A 4-bit matrix times a few tokens, on tensor cores. Weights go from memory straight to the registers of the
// one warp that uses them; inputs, which all warps use, pass through shared memory.

#include "device/cuda/kernels/decode.cuh"

namespace shoal::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpLanes;
// With these two, a quad's four lanes have one pair of scales each to fetch for a stage.
constexpr int kWarpTiles = 2;
constexpr int kStageBlocks = 2;
constexpr int kBlockPacks = kBlockValues / kPackValues;
constexpr int kStagePacks = kStageBlocks * kBlockPacks;
constexpr int kGroupTokens = 8;  // of one tensor-core matmul

// More tokens need more registers.
template <typename Total>
constexpr int resident_blocks(int groups) {
  return groups * sizeof(Total) <= 2 * sizeof(float) ? 2 : 1;
}

template <int kGroups>
struct Shared {
  // The padding puts two quads' loads in different banks.
  using Stage = std::array<std::array<uint4, kStagePacks + 4>, size_t{kGroups} * kGroupTokens>;

  PairTable table;
  std::array<Stage, 2> inputs;
  CodeBook book;
};

struct StageWeights {
  std::array<std::array<uint4, kStageBlocks>, kWarpTiles> codes;
  StoredScales scales;  // of tile t / 2 and block t % 2
};

// A thread copies the same pack of every 16th token. Absent tokens, and packs past the row's end, are zeros.
template <typename Stage>
__device__ void fetch_inputs(const Tensor& input, int stage, Stage& shared) {
  constexpr int kTokens = std::tuple_size_v<Stage>;
  const auto stride = static_cast<unsigned>(input.stride) / kPackValues;
  const int place = thread_index() % kStagePacks;
  const int pack = (stage * kStagePacks) + place;
#pragma unroll
  for (int first = 0; first < kTokens; first += kThreads / kStagePacks) {
    const int token = first + (thread_index() / kStagePacks);
    const bool is_present =
        token < static_cast<int>(input.rows) && pack * kPackValues < static_cast<int>(input.cols);
    const uint4* source = static_cast<const uint4*>(input.data) + (is_present ? (token * stride) + pack : 0);
    if (token < kTokens) start_copy(&shared[token][place], source, is_present);
  }
}

template <int kGroups, typename Four = float4>
using Sums = std::array<std::array<Four, kGroups>, kWarpTiles>;

struct ExactFour {
  double x, y, z, w;
};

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

template <int kGroups, typename EndBlock>
__device__ void multiply_stage(const PairTable& table, const StageWeights& weights, float2 own_scales,
                               const typename Shared<kGroups>::Stage& inputs, Sums<kGroups>& sums,
                               EndBlock end_block) {
  // With many tokens, overlapping the blocks would take more registers than there are.
#pragma unroll(kGroups > 4 ? 1 : kStageBlocks)
  for (int block = 0; block < kStageBlocks; ++block) {
    std::array<BlockFragments, kWarpTiles> fragments = {};
    std::array<float2, kWarpTiles> scales = {};
#pragma unroll
    for (int tile = 0; tile < kWarpTiles; ++tile) {
      const auto [first, second] = weights.codes[tile];  // an index would put them in memory
      fragments[tile] = table.decode(block == 0 ? uint4(first) : uint4(second));
      const int holder = (4 * quad_index()) + (tile * kStageBlocks) + block;
      scales[tile] = {__shfl_sync(kAllLanes, own_scales.x, holder),
                      __shfl_sync(kAllLanes, own_scales.y, holder)};
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const uint4* packs =
          &inputs[(group * kGroupTokens) + quad_index()][(block * kBlockPacks) + index_in_quad()];
      const BlockInputs values = {packs[0], packs[4]};
#pragma unroll
      for (int tile = 0; tile < kWarpTiles; ++tile) {
        const float4 product = multiply_block(fragments[tile], values);
        float4& sum = sums[tile][group];
        sum.x += product.x * scales[tile].x;
        sum.y += product.y * scales[tile].x;
        sum.z += product.z * scales[tile].y;
        sum.w += product.w * scales[tile].y;
      }
    }
    end_block(block);
  }
}

// Calls write(row of the tile, token, sum) for the lane's sums of one tile.
template <int kGroups, typename Four, typename Write>
__device__ void for_each_sum(const std::array<Four, kGroups>& sums, int64_t tokens, Write write) {
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const int token = (group * kGroupTokens) + (2 * index_in_quad());
    if (token < tokens) {
      write(quad_index(), token, sums[group].x);
      write(quad_index() + kHalfTile, token, sums[group].z);
    }
    if (token + 1 < tokens) {
      write(quad_index(), token + 1, sums[group].y);
      write(quad_index() + kHalfTile, token + 1, sums[group].w);
    }
  }
}

// The grid's y splits the inputs. If it does, sums go to `partial`: [split][token][row of all tiles].
// A Total of double is an exact sum, to which every `term_blocks` blocks of a stage give a term.
template <int kGroups, typename Total>
__global__ void __launch_bounds__(kThreads, resident_blocks<Total>(kGroups))
    multiply_few_kernel(TiledMatrix matrix, const float* bias, int term_blocks, Tensor input, Tensor output,
                        Total* partial) {
  constexpr bool kIsExact = std::is_same_v<Total, double>;
  auto& shared = shared_memory<Shared<kGroups>>();
  const int stages = (matrix.blocks + kStageBlocks - 1) / kStageBlocks;
  const auto first_stage = static_cast<int>(blockIdx.y * stages / gridDim.y);
  const auto end_stage = static_cast<int>((blockIdx.y + 1) * stages / gridDim.y);
  const int first_tile = ((static_cast<int>(blockIdx.x) * kWarps) + warp_index()) * kWarpTiles;
  // A warp past the end repeats the last tile, since the barriers need it.
  const auto tile_at = [&](int index) { return std::min(first_tile + index, matrix.tiles - 1); };
  const int scaled_tile = tile_at(index_in_quad() / kStageBlocks);
  const TileHeader header = matrix.headers[scaled_tile];

  StageWeights next = {};
  const auto fetch = [&](int stage) {
#pragma unroll
    for (int tile = 0; tile < kWarpTiles; ++tile) {
      const uint4* codes = codes_at(matrix, tile_at(tile), stage * kStageBlocks);
#pragma unroll
      for (int block = 0; block < kStageBlocks; ++block) {
        next.codes[tile][block] = load_once(codes + (block * int64_t{kWarpLanes}));
      }
    }
    fetch_inputs(input, stage, shared.inputs[stage & 1]);
    const int block = std::min((stage * kStageBlocks) + (index_in_quad() % kStageBlocks), matrix.blocks - 1);
    next.scales = load_scales(matrix, header, scaled_tile, block);
  };

  fetch(first_stage);
  copy_book(*matrix.book, shared.book);
  shared.table.fill(*matrix.book);
  Sums<kGroups> sums = {};
  Sums<kGroups, std::conditional_t<kIsExact, ExactFour, float4>> totals = {};
  const auto end_block = [&]([[maybe_unused]] int block) {
    if constexpr (kIsExact) {
      if (block + 1 >= term_blocks) move_to_exact<kGroups>(sums, totals);
    }
  };
  for (int stage = first_stage; stage < end_stage; ++stage) {
    finish_copies();
    __syncthreads();
    const StageWeights weights = next;
    if (stage + 1 < end_stage) fetch(stage + 1);
    multiply_stage<kGroups>(shared.table, weights,
                            decode_scales(matrix, shared.book, header.offset, weights.scales),
                            shared.inputs[stage & 1], sums, end_block);
  }
  if constexpr (!kIsExact) totals = sums;

#pragma unroll
  for (int index = 0; index < kWarpTiles; ++index) {
    const int tile = first_tile + index;
    if (tile >= matrix.tiles) break;
    if (gridDim.y == 1) {
      const TileHeader target = matrix.headers[tile];
      for_each_sum<kGroups>(totals[index], input.rows, [&](int row, int token, Total sum) {
        store_output(target, row, bias, output, token, sum);
      });
    } else {
      for_each_sum<kGroups>(totals[index], input.rows, [&](int row, int token, Total sum) {
        partial[(((((blockIdx.y * input.rows) + token) * matrix.tiles) + tile) * kTileRows) + row] = sum;
      });
    }
  }
}

template <typename Total>
__global__ void __launch_bounds__(kThreads)
    join_splits_kernel(TiledMatrix matrix, const float* bias, const Total* partial, int splits,
                       Tensor output) {
  const int rows = matrix.tiles * kTileRows;
  const int row = (static_cast<int>(blockIdx.x) * kThreads) + thread_index();
  const auto token = static_cast<int>(blockIdx.y);
  if (row >= rows) return;
  Total sum = 0;
  for (int split = 0; split < splits; ++split) sum += partial[(((split * output.rows) + token) * rows) + row];
  store_output(matrix.headers[row / kTileRows], row % kTileRows, bias, output, token, sum);
}

template <int kGroups, typename Total>
void launch_few(Queue queue, const TiledMatrix& matrix, const float* bias, int term_blocks, Tensor input,
                Tensor output) {
  constexpr int64_t kLeastSplitBlocks = int64_t{2} * kStageBlocks;
  const DType dtype = std::is_same_v<Total, double> ? DType::f64 : DType::f32;
  const int64_t rows = int64_t{matrix.tiles} * kTileRows;
  const int64_t row_blocks = ceil_div(matrix.tiles, int64_t{kWarps} * kWarpTiles);
  // As many as fill the GPU once.
  const int64_t splits = std::max<int64_t>(
      std::min({int64_t{queue.multiprocessors} * resident_blocks<Total>(kGroups) / row_blocks,
                matrix.blocks / kLeastSplitBlocks,
                queue.scratch_bytes / (input.rows * rows * size_of(dtype))}),
      1);
  auto* partial =
      static_cast<Total*>(splits == 1 ? nullptr : queue.take(splits * input.rows, rows, dtype).data);
  launch<multiply_few_kernel<kGroups, Total>, Shared<kGroups>>(queue, {row_blocks, splits}, kThreads, matrix,
                                                               bias, term_blocks, input, output, partial);
  if (splits == 1) return;
  launch<join_splits_kernel<Total>>(queue, {ceil_div(rows, kThreads), input.rows}, kThreads, matrix, bias,
                                    partial, static_cast<int>(splits), output);
}

// With the fewest groups that hold the tokens.
template <typename Total, int kMaxTokens>
void launch_fewest(const Queue& queue, const TiledMatrix& matrix, const float* bias, int term_blocks,
                   Tensor input, Tensor output) {
  if constexpr (kMaxTokens > kGroupTokens) {
    if (input.rows <= kMaxTokens / 2) {
      launch_fewest<Total, kMaxTokens / 2>(queue, matrix, bias, term_blocks, input, output);
      return;
    }
  }
  launch_few<kMaxTokens / kGroupTokens, Total>(queue, matrix, bias, term_blocks, input, output);
}

}  // namespace

void multiply_few(const Queue& queue, const TiledMatrix& matrix, const float* bias, Tensor input,
                  Tensor output) {
  launch_fewest<float, kMaxFusedTokens>(queue, matrix, bias, /*term_blocks=*/0, input, output);
}

void multiply_few_exactly(const Queue& queue, const TiledMatrix& matrix, const float* bias, int64_t segment,
                          Tensor input, Tensor output) {
  const int term_blocks = segment % (kStageBlocks * kBlockValues) == 0 ? kStageBlocks : 1;
  launch_fewest<double, kMaxExactTokens>(queue, matrix, bias, term_blocks, input, output);
}

}  // namespace shoal::cuda
