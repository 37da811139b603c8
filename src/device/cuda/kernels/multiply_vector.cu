// A 4-bit matrix times one token, at the speed of memory.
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

struct Shared {
  PairTable table;
  CodeBook book;
  std::array<TileHeader, kMaxTiles> headers;
  // Each warp adds to its own, which needs no barrier and gives the same bits in every run.
  std::array<std::array<std::array<float, kTileRows>, kWarps>, kMaxTiles> sums;
};

// A warp's unit of work: 4 KiB of one tile.
struct Chunk {
  // The chunk `step` further on, where tiles are `blocks` wide when rounded up to whole chunks.
  __device__ Chunk after(const Chunk& step, int blocks) const {
    const int block = first_block + step.first_block;
    return block < blocks ? Chunk{tile + step.tile, block} : Chunk{tile + step.tile + 1, block - blocks};
  }

  int tile;  // among the thread block's
  int first_block;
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
__device__ BlockInputs load_inputs(const Tensor& input, int blocks, int first_block) {
  const int block = first_block + quad_index();
  if (block >= blocks) return {};
  const uint4* values =
      static_cast<const uint4*>(input.data) + (block * (kBlockValues / kPackValues)) + index_in_quad();
  return {values[0],
          values[4]};  // not __ldg, since the previous kernel may have written them during this one
}

// Lane 4g + t keeps in `own` the sums of blocks 2t and 2t + 1, for row g and then for row g + 8.
__device__ void multiply_half(const PairTable& table, const HalfChunk& codes, int half,
                              const BlockInputs& inputs, float4& own) {
#pragma unroll
  for (int pair = 0; pair < kChunkBlocks / 4; ++pair) {
    const float4 even = multiply_block(table.decode(codes[size_t{2} * pair]), inputs);
    const float4 odd = multiply_block(table.decode(codes[(2 * pair) + 1]), inputs);
    if ((half * kChunkBlocks / 4) + pair == index_in_quad()) own = {even.x, odd.y, even.z, odd.w};
  }
}

// With a gate, tiles are dealt in pairs.
constexpr int tiles_per_lot(const Epilogue& epilogue) { return epilogue.gate.is_present() ? 2 : 1; }

// A thread block takes a run of tiles, whose chunks its warps take in turn. Each warp loads its next chunk
// before it scales the last, and the other fifteen hide the wait.
template <bool kIsNested>
__global__ void __launch_bounds__(kThreads, 1)
    multiply_vector_kernel(TiledMatrix matrix, Tensor input, Epilogue epilogue) {
  let_next_kernel_start();
  auto& shared = shared_memory<Shared>();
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
  const auto scales_of = [&](const Chunk& chunk, int parity) {
    const int block = std::min(chunk.first_block + (2 * index_in_quad()) + parity, matrix.blocks - 1);
    return load_scales(matrix, kIsNested, shared.headers[chunk.tile], first_tile + chunk.tile, block);
  };

  Chunk chunk = chunk_at(warp_index());
  HalfChunk low = {};
  HalfChunk high = {};
  if (chunk.tile < tiles) {
    low = load_half(codes_of(chunk), 0);
    high = load_half(codes_of(chunk), 1);
  }
  if (thread_index() < tiles) shared.headers[thread_index()] = matrix.headers[first_tile + thread_index()];
  copy_book(*matrix.book, shared.book);
  shared.table.fill(*matrix.book);
  for (int tile = lane_index() / kTileRows; tile < tiles; tile += kWarpLanes / kTileRows) {
    shared.sums[tile][warp_index()][lane_index() % kTileRows] = 0;
  }
  wait_for_previous_kernel();
  BlockInputs inputs = load_inputs(input, matrix.blocks, chunk.first_block);
  __syncthreads();

  const Chunk step = chunk_at(kWarps);
  while (chunk.tile < tiles) {
    const std::array stored = {scales_of(chunk, 0), scales_of(chunk, 1)};
    const Chunk next = chunk.after(step, chunks_per_tile * kChunkBlocks);
    float4 own = {};
    multiply_half(shared.table, low, 0, inputs, own);
    if (next.tile < tiles) low = load_half(codes_of(next), 0);
    multiply_half(shared.table, high, 1, inputs, own);
    if (next.tile < tiles) {
      inputs = load_inputs(input, matrix.blocks, next.first_block);
      high = load_half(codes_of(next), 1);
    }

    const float2 even = decode_scales(kIsNested, shared.book, shared.headers[chunk.tile].offset, stored[0]);
    const float2 odd = decode_scales(kIsNested, shared.book, shared.headers[chunk.tile].offset, stored[1]);
    const float upper = reduce_lanes<Sum, 4>((own.x * even.x) + (own.y * odd.x));
    const float lower = reduce_lanes<Sum, 4>((own.z * even.y) + (own.w * odd.y));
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
  if (matrix.is_nested()) {
    launch<multiply_vector_kernel<true>, Shared>(queue, grid, kThreads, matrix, input, epilogue);
  } else {
    launch<multiply_vector_kernel<false>, Shared>(queue, grid, kThreads, matrix, input, epilogue);
  }
}

// A newer GPU also runs code that was compiled for an older one, and so without the wait.
bool has_dependent_launch() {
  constexpr int kFirstInGraphs = 12030;
  cudaFuncAttributes attributes = {};
  check_launch(cudaFuncGetAttributes(&attributes, multiply_vector_kernel<true>));
  return CUDART_VERSION >= kFirstInGraphs && attributes.ptxVersion >= 90;
}

}  // namespace shoal::cuda
