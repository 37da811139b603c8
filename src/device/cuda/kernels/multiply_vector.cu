// A quantized matrix times one token, at the speed of memory.
//
// Decoding leaves no time for a multiplication per weight, so tensor cores do those too. Their eight columns
// hold eight blocks of the input: of each matmul only the column of its own block counts. A lane thus needs
// just a quarter of its rows' scales, and the input is loaded once for eight blocks.

#include "device/cuda/kernels/decode.cuh"
#include "device/cuda/kernels/reduce.cuh"

namespace shoal::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kChunkBlocks = 8;
constexpr int kMaxTiles = 32;  // of a thread block
static_assert(kChunkBlocks <= kSpareBlocks + 1);

// A warp's unit of work: 4 KiB of one tile.
struct Chunk {
  // The chunk `step` further on, where tiles are `blocks` wide when rounded up to whole chunks.
  __device__ Chunk after(const Chunk& step, int blocks) const {
    const int block = first_block + step.first_block;
    return block < blocks ? Chunk{tile + step.tile, block} : Chunk{tile + step.tile + 1, block - blocks};
  }
  __device__ Chunk within(int tiles, const Chunk& otherwise) const {
    return tile < tiles ? *this : otherwise;
  }

  int tile;  // among the thread block's
  int first_block;
};

template <typename Form>
struct Shared {
  LevelTable<Form> table;
  CodeBook book;
  // Registers are short for these two.
  Chunk step;         // of each warp
  int padded_blocks;  // of a tile
  std::array<TileHeader, kMaxTiles> headers;
  // Each warp adds to its own, which needs no barrier and gives the same bits in every run.
  std::array<std::array<std::array<float, kTileRows>, kWarps>, kMaxTiles> sums;
};

using HalfChunk = std::array<uint4, kChunkBlocks / 2>;

__device__ HalfChunk load_half(const uint4* codes, int half) {
  HalfChunk loaded = {};
#pragma unroll
  for (int i = 0; i < kChunkBlocks / 2; ++i) {
    loaded[i] = load_once(codes + (((half * kChunkBlocks / 2) + i) * int64_t{kWarpLanes}));
  }
  return loaded;
}

// Zeros past the row's end, which silence the codes that are read there.
template <typename Form>
__device__ BlockInputs<Form> load_inputs(const Tensor& input, int blocks, int first_block) {
  const int block = first_block + quad_index();
  if (block >= blocks) return {};
  // Not by __ldg, since the previous kernel may have written them during this one.
  return load_block_inputs<Form>(static_cast<const uint4*>(input.data) + (block * Form::kPacks) +
                                 index_in_quad());
}

// For each span of a block, lane 4g + t has the sums of blocks 2t and 2t + 1, for row g and then for row g
// + 8.
template <typename Form>
using OwnSums = std::array<float4, Form::kSpans>;

template <typename Form>
__device__ OwnSums<Form> multiply_block(const BlockFragments<Form>& levels, const BlockInputs<Form>& inputs) {
  OwnSums<Form> sums = {};
#pragma unroll
  for (int span = 0; span < Form::kSpans; ++span) sums[span] = multiply_span<Form>(levels, inputs, span);
  return sums;
}

template <typename Form>
__device__ void multiply_half(const LevelTable<Form>& table, const HalfChunk& codes, int half,
                              const BlockInputs<Form>& inputs, OwnSums<Form>& own) {
#pragma unroll
  for (int pair = 0; pair < kChunkBlocks / 4; ++pair) {
    const OwnSums<Form> even = multiply_block<Form>(table.decode(codes[size_t{2} * pair]), inputs);
    const OwnSums<Form> odd = multiply_block<Form>(table.decode(codes[(2 * pair) + 1]), inputs);
    if ((half * kChunkBlocks / 4) + pair != index_in_quad()) continue;
#pragma unroll
    for (int span = 0; span < Form::kSpans; ++span) {
      own[span] = {even[span].x, odd[span].y, even[span].z, odd[span].w};
    }
  }
}

// What zero points are multiplied by: the products of weights that are all 1.
template <typename Form>
__device__ OwnSums<Form> sum_inputs(const BlockInputs<Form>& inputs) {
  constexpr uint32_t kOnes = 0x3F803F80;
  OwnSums<Form> sums = {};
  if constexpr (Form::kHasZeroPoints) {
    BlockFragments<Form> ones = {};
#pragma unroll
    for (uint4& fragment : ones) fragment = {kOnes, kOnes, kOnes, kOnes};
    sums = multiply_block<Form>(ones, inputs);
  }
  return sums;
}

// Of one span of the lane's two blocks, for rows g and g + 8.
template <typename Form>
__device__ float2 scale_sums(float4 own, const float4& input_sums, const RowScales& even,
                             const RowScales& odd) {
  if constexpr (Form::kHasZeroPoints) {
    own = {own.x - (even.zero_points.x * input_sums.x), own.y - (odd.zero_points.x * input_sums.y),
           own.z - (even.zero_points.y * input_sums.x), own.w - (odd.zero_points.y * input_sums.y)};
  }
  return {(own.x * even.scales.x) + (own.y * odd.scales.x), (own.z * even.scales.y) + (own.w * odd.scales.y)};
}

// With a gate, tiles are dealt in pairs.
constexpr int tiles_per_lot(const Epilogue& epilogue) { return epilogue.gate.is_present() ? 2 : 1; }

// A thread block takes a run of tiles, whose chunks its warps take in turn. Each warp loads its next chunk
// before it scales the last, and the other fifteen hide the wait.
template <typename Form>
__global__ void __launch_bounds__(kThreads, 1)
    multiply_vector_kernel(TiledMatrix matrix, Tensor input, Epilogue epilogue) {
  let_next_kernel_start();
  auto& shared = shared_memory<Shared<Form>>();
  const int lot = tiles_per_lot(epilogue);
  const int first_tile = static_cast<int>(blockIdx.x * (matrix.tiles / lot) / gridDim.x) * lot;
  const int tiles =
      (static_cast<int>((blockIdx.x + 1) * (matrix.tiles / lot) / gridDim.x) * lot) - first_tile;
  const int chunks_per_tile = (matrix.blocks + kChunkBlocks - 1) / kChunkBlocks;
  const auto chunk_at = [&](int index) {
    return Chunk{index / chunks_per_tile, index % chunks_per_tile * kChunkBlocks};
  };
  const auto codes_of = [&](const Chunk& chunk) {
    return codes_at(matrix, first_tile + chunk.tile, chunk.first_block);
  };
  const auto scales_of = [&](const Chunk& chunk, int parity, int span) {
    const int block = std::min(chunk.first_block + (2 * index_in_quad()) + parity, matrix.blocks - 1);
    return load_scales(matrix, Form::kScales, shared.headers[chunk.tile], first_tile + chunk.tile,
                       span_at<Form>(matrix, block, span));
  };

  Chunk chunk = chunk_at(warp_index());
  HalfChunk low = {};
  HalfChunk high = {};
  if (chunk.tile < tiles) {
    low = load_half(codes_of(chunk), 0);
    high = load_half(codes_of(chunk), 1);
  }
  if (thread_index() < tiles) shared.headers[thread_index()] = matrix.headers[first_tile + thread_index()];
  if (thread_index() == 0) {
    shared.step = chunk_at(kWarps);
    shared.padded_blocks = chunks_per_tile * kChunkBlocks;
  }
  copy_book(*matrix.book, shared.book);
  shared.table.fill(*matrix.book);
  for (int tile = lane_index() / kTileRows; tile < tiles; tile += kWarpLanes / kTileRows) {
    shared.sums[tile][warp_index()][lane_index() % kTileRows] = 0;
  }
  wait_for_previous_kernel();
  BlockInputs<Form> inputs = load_inputs<Form>(input, matrix.blocks, chunk.first_block);
  __syncthreads();

  while (chunk.tile < tiles) {
    std::array<std::array<StoredScales, 2>, Form::kSpans> stored = {};
#pragma unroll
    for (int span = 0; span < Form::kSpans; ++span) {
      stored[span] = {scales_of(chunk, 0, span), scales_of(chunk, 1, span)};
    }
    const Chunk next = chunk.after(shared.step, shared.padded_blocks);
    OwnSums<Form> own = {};
    multiply_half(shared.table, low, 0, inputs, own);
    if constexpr (Form::kSpans > 1) {
      low = load_half(codes_of(next.within(tiles, chunk)), 0);  // a branch here would spill
    } else if (next.tile < tiles) {
      low = load_half(codes_of(next), 0);
    }
    multiply_half(shared.table, high, 1, inputs, own);
    const OwnSums<Form> input_sums = sum_inputs<Form>(inputs);
    const auto load_rest = [&] {
      if (next.tile >= tiles) return;
      inputs = load_inputs<Form>(input, matrix.blocks, next.first_block);
      high = load_half(codes_of(next), 1);
    };
    if constexpr (Form::kSpans == 1) load_rest();

    const auto decoded = [&](const StoredScales& scales) {
      return decode_scales(matrix, Form::kScales, shared.book, shared.headers[chunk.tile].offset, scales);
    };
    float2 scaled = scale_sums<Form>(own[0], input_sums[0], decoded(stored[0][0]), decoded(stored[0][1]));
    if constexpr (Form::kSpans > 1) {
      const float2 more =
          scale_sums<Form>(own[1], input_sums[1], decoded(stored[1][0]), decoded(stored[1][1]));
      scaled = {scaled.x + more.x, scaled.y + more.y};
      load_rest();  // only now are there registers for it
    }
    const float upper = reduce_lanes<Sum, 4>(scaled.x);
    const float lower = reduce_lanes<Sum, 4>(scaled.y);
    if (const int half = index_in_quad(); half < 2) {
      shared.sums[chunk.tile][warp_index()][quad_index() + (half * kHalfTile)] += half == 0 ? upper : lower;
    }
    chunk = next;
  }
  __syncthreads();

  static_assert(kMaxTiles * kTileRows <= kThreads);
  const int tile = thread_index() / kTileRows;
  const int row = thread_index() % kTileRows;
  if (tile >= tiles || tile % lot != 0) return;
  const auto sum_of = [&](int index) {
    float sum = 0;
    for (const auto& of_warp : shared.sums[index]) sum += of_warp[row];
    return sum;
  };
  if (epilogue.gate.is_present()) {
    store_gated(epilogue, shared.headers[tile], row, 0, sum_of(tile), sum_of(tile + 1));
  } else {
    store_output(epilogue, shared.headers[tile], row, 0, sum_of(tile));
  }
}

}  // namespace

void multiply_vector(const Queue& queue, const TiledMatrix& matrix, Tensor input, const Epilogue& epilogue) {
  const int64_t blocks = round_up(ceil_div(matrix.tiles, kMaxTiles), queue.multiprocessors);
  const Grid grid = {.x = std::min<int64_t>(blocks, matrix.tiles / tiles_per_lot(epilogue)),
                     .may_start_early = true};
  visit_form(matrix, [&]<typename Form>(Form /*form*/) {
    launch<multiply_vector_kernel<Form>, Shared<Form>>(queue, grid, kThreads, matrix, input, epilogue);
  });
}

// A newer GPU also runs code that was compiled for an older one, and so without the wait.
bool has_dependent_launch() {
  constexpr int kFirstInGraphs = 12030;
  cudaFuncAttributes attributes = {};
  check_launch(cudaFuncGetAttributes(&attributes, multiply_vector_kernel<Form<ScaleForm::nested>>));
  return CUDART_VERSION >= kFirstInGraphs && attributes.ptxVersion >= 90;
}

}  // namespace shoal::cuda
