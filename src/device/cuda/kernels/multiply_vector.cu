// A 4-bit matrix times one token, at the speed of memory.
//
// Decoding leaves no time for a multiplication per weight, so tensor cores do those too. Their eight columns
// hold eight blocks of the input: of each product only the column of its own block counts. A lane thus needs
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
  int tile;  // among the thread block's
  int first_block;
  std::array<uint4, kChunkBlocks> codes;
  std::array<StoredScales, 2> scales;  // of blocks 2t and 2t + 1
};

// Zeros past the row's end, which silence the codes that are read there.
__device__ BlockInputs load_inputs(const Tensor& input, int blocks, int first_block) {
  const int block = first_block + quad_index();
  if (block >= blocks) return {};
  const uint4* values = static_cast<const uint4*>(input.data) + (block * (kBlockValues / kPackValues)) + index_in_quad();
  return {__ldg(values), __ldg(values + 4)};
}

// Returns the sums of rows g and g + 8.
__device__ float2 multiply_chunk(const TiledMatrix& matrix, const Shared& shared, const Chunk& chunk, const BlockInputs& inputs) {
  float4 own = {};
#pragma unroll
  for (int pair = 0; pair < kChunkBlocks / 2; ++pair) {
    const float4 even = multiply_block(shared.table.decode(chunk.codes[2 * pair]), inputs);
    const float4 odd = multiply_block(shared.table.decode(chunk.codes[(2 * pair) + 1]), inputs);
    if (pair == index_in_quad()) own = {even.x, odd.y, even.z, odd.w};
  }
  const float offset = shared.headers[chunk.tile].offset;
  const float2 even = decode_scales(matrix, shared.book, offset, chunk.scales[0]);
  const float2 odd = decode_scales(matrix, shared.book, offset, chunk.scales[1]);
  return {reduce_lanes<Sum, 4>((own.x * even.x) + (own.y * odd.x)), reduce_lanes<Sum, 4>((own.z * even.y) + (own.w * odd.y))};
}

// A thread block takes a run of tiles, whose chunks its warps take in turn. Each loads its next chunk while it
// multiplies one, which keeps 64 KiB per multiprocessor in flight.
__global__ void __launch_bounds__(kThreads, 1)
    multiply_vector_kernel(TiledMatrix matrix, const float* bias, Tensor input, Tensor output) {
  auto& shared = shared_memory<Shared>();
  const Range share = deal(matrix.tiles, gridDim.x, blockIdx.x);
  const auto first_tile = static_cast<int>(share.begin);
  const auto tiles = static_cast<int>(share.size());
  const int chunks_per_tile = (matrix.blocks + kChunkBlocks - 1) / kChunkBlocks;
  const int chunks = tiles * chunks_per_tile;

  Chunk next = {};
  const auto fetch_codes = [&](int index) {
    next.tile = index / chunks_per_tile;
    next.first_block = index % chunks_per_tile * kChunkBlocks;
    const uint4* codes = codes_at(matrix, first_tile + next.tile, next.first_block);
#pragma unroll
    for (int i = 0; i < kChunkBlocks; ++i) next.codes[i] = load_once(codes + (i * kWarpLanes));
  };
  const auto fetch_scales = [&] {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int block = std::min(next.first_block + (2 * index_in_quad()) + i, matrix.blocks - 1);
      next.scales[i] = load_scales(matrix, shared.headers[next.tile], first_tile + next.tile, block);
    }
  };

  if (warp_index() < chunks) fetch_codes(warp_index());
  if (thread_index() < tiles) shared.headers[thread_index()] = matrix.headers[first_tile + thread_index()];
  copy_book(*matrix.book, shared.book);
  shared.table.fill(*matrix.book);
  for (int tile = lane_index() / kTileRows; tile < tiles; tile += kWarpLanes / kTileRows) {
    shared.sums[tile][warp_index()][lane_index() % kTileRows] = 0;
  }
  __syncthreads();
  if (warp_index() < chunks) fetch_scales();

  for (int index = warp_index(); index < chunks; index += kWarps) {
    const Chunk chunk = next;
    const BlockInputs inputs = load_inputs(input, matrix.blocks, chunk.first_block);
    if (index + kWarps < chunks) {
      fetch_codes(index + kWarps);
      fetch_scales();
    }
    const float2 sums = multiply_chunk(matrix, shared, chunk, inputs);
    if (const int half = index_in_quad(); half < 2) {
      shared.sums[chunk.tile][warp_index()][quad_index() + (half * kHalfTile)] += half == 0 ? sums.x : sums.y;
    }
  }
  __syncthreads();

  static_assert(kMaxTiles * kTileRows <= kThreads);
  const int tile = thread_index() / kTileRows;
  const int row = thread_index() % kTileRows;
  if (tile >= tiles) return;
  float sum = 0;
  for (const auto& of_warp : shared.sums[tile]) sum += of_warp[row];
  store_output(shared.headers[tile], row, bias, output, 0, sum);
}

}  // namespace

void multiply_vector(const Queue& queue, const TiledMatrix& matrix, const float* bias, Tensor input, Tensor output) {
  const int64_t blocks = round_up(ceil_div(matrix.tiles, kMaxTiles), queue.multiprocessors);
  launch<multiply_vector_kernel, Shared>(queue, {std::min<int64_t>(blocks, matrix.tiles)}, kThreads, matrix, bias, input, output);
}

}  // namespace shoal::cuda
