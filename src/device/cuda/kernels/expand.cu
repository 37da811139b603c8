// 4-bit weights as plain values, which are exactly decode_row's before any rounding to bfloat16.

#include "device/cuda/kernels/decode.cuh"

namespace shoal::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kWarpBlocks = 4;  // loaded together
constexpr int kHalfBlock = kBlockValues / 2;

// The first of two codes is in a byte's high nibble.
__device__ float level_of(const CodeBook& book, uint32_t word, int index) {
  return book.codebook[(word >> (4 * (index ^ 1))) & 15];
}

// The number of the scale for one half of a block.
__device__ int scale_index(const TiledMatrix& matrix, int block, int half) {
  return matrix.scales_per_block == 1 ? block : (2 * block) + half;
}

// Eight values, of which those outside the tensor are padding.
template <bool kIsPackable>
__device__ void store_word(const CodeBook& book, uint32_t word, float scale, const Tensor& expanded,
                           int64_t row, int column) {
  if (row < 0) return;
  Pack<kPackValues> values = {};
#pragma unroll
  for (int i = 0; i < kPackValues; ++i) values[i] = level_of(book, word, i) * scale;
  const auto is_inside = [&](int at) { return at >= 0 && at < expanded.cols; };
  if constexpr (kIsPackable) {
    if (is_inside(column)) store_pack<kPackValues>(expanded, row, column, values);
  } else {
#pragma unroll
    for (int i = 0; i < kPackValues; ++i) {
      if (is_inside(column + i)) store(expanded, row, column + i, values[i]);
    }
  }
}

template <bool kIsPackable>
__global__ void __launch_bounds__(kThreads)
    expand_kernel(TiledMatrix matrix, int64_t first_output, Tensor expanded) {
  const auto tile = static_cast<int>(blockIdx.x);
  const TileHeader header = matrix.headers[tile];
  if (header.output_of(header.rows - 1) < first_output ||
      header.first_output >= first_output + expanded.rows) {
    return;
  }

  const int first_block = ((static_cast<int>(blockIdx.y) * kWarps) + warp_index()) * kWarpBlocks;
  std::array<uint4, kWarpBlocks> codes = {};
  std::array<std::array<StoredScales, 2>, kWarpBlocks> stored = {};
#pragma unroll
  for (int i = 0; i < kWarpBlocks; ++i) {
    const int block = std::min(first_block + i, matrix.blocks - 1);
    codes[i] = load_once(codes_at(matrix, tile, block));
    stored[i][0] = load_scales(matrix, matrix.is_nested(), header, tile, scale_index(matrix, block, 0));
    if (matrix.scales_per_block == 2) {
      stored[i][1] = load_scales(matrix, matrix.is_nested(), header, tile, scale_index(matrix, block, 1));
    }
  }
  auto& book = shared_memory<CodeBook>();
  copy_book(*matrix.book, book);
  __syncthreads();

  const auto target_of = [&](int row) -> int64_t {
    const int64_t target = header.output_of(row) - first_output;
    return row < header.rows && target < expanded.rows ? target : -1;
  };
  const int64_t upper = target_of(quad_index());
  const int64_t lower = target_of(quad_index() + kHalfTile);
#pragma unroll
  for (int i = 0; i < kWarpBlocks; ++i) {
    const float2 low = decode_scales(matrix.is_nested(), book, header.offset, stored[i][0]);
    const float2 high = matrix.scales_per_block == 1
                            ? low
                            : decode_scales(matrix.is_nested(), book, header.offset, stored[i][1]);
    const int column =
        ((first_block + i) * int{kBlockValues}) + (index_in_quad() * kPackValues) - matrix.lead;
    store_word<kIsPackable>(book, codes[i].x, low.x, expanded, upper, column);
    store_word<kIsPackable>(book, codes[i].y, high.x, expanded, upper, column + kHalfBlock);
    store_word<kIsPackable>(book, codes[i].z, low.y, expanded, lower, column);
    store_word<kIsPackable>(book, codes[i].w, high.y, expanded, lower, column + kHalfBlock);
  }
}

__device__ float value_at(const TiledMatrix& matrix, int tile, int row, int column) {
  const int block = column / int{kBlockValues};
  const int half = column / kHalfBlock % 2;
  const int g = row % kHalfTile;
  const auto* words = reinterpret_cast<const uint32_t*>(
      codes_at(matrix, tile, block, (4 * g) + (column % kHalfBlock / kPackValues)));
  const TileHeader& header = matrix.headers[tile];
  const float2 scales = decode_scales(
      matrix.is_nested(), *matrix.book, header.offset,
      load_scales(matrix, matrix.is_nested(), header, tile, scale_index(matrix, block, half), g), g);
  return level_of(*matrix.book, words[(row / kHalfTile * 2) + half], column % kPackValues) *
         (row == g ? scales.x : scales.y);
}

// Embeddings are hardly ever 4-bit, so this simply searches all tiles for the row.
__global__ void __launch_bounds__(kThreads)
    add_tiled_rows_kernel(TiledMatrix matrix, const int32_t* ids, int64_t first_id, float scale, Tensor sum) {
  auto& found = shared_memory<int>();
  const int64_t token = blockIdx.x;
  if (thread_index() == 0) found = -1;
  __syncthreads();
  for (int i = thread_index(); i < matrix.tiles * kTileRows; i += kThreads) {
    const TileHeader& header = matrix.headers[i / kTileRows];
    if (i % kTileRows < header.rows && header.output_of(i % kTileRows) == ids[token] - first_id) found = i;
  }
  __syncthreads();
  if (found < 0) return;
  for (int column = thread_index(); column < sum.cols; column += kThreads) {
    const float value = value_at(matrix, found / kTileRows, found % kTileRows, matrix.lead + column);
    store(sum, token, column, load(sum, token, column) + (scale * value));
  }
}

}  // namespace

void expand_tiles(const Queue& queue, const TiledMatrix& matrix, int64_t first_output, Tensor expanded) {
  const Grid grid = {matrix.tiles, ceil_div(matrix.blocks, int64_t{kWarps} * kWarpBlocks)};
  if (matrix.lead % kPackValues == 0 && moves_packs(queue, expanded)) {
    launch<expand_kernel<true>, CodeBook>(queue, grid, kThreads, matrix, first_output, expanded);
  } else {
    launch<expand_kernel<false>, CodeBook>(queue, grid, kThreads, matrix, first_output, expanded);
  }
}

void add_tiled_rows(const Queue& queue, const TiledMatrix& matrix, const int32_t* ids, int64_t first_id,
                    float scale, Tensor sum) {
  launch<add_tiled_rows_kernel, int>(queue, {sum.rows}, kThreads, matrix, ids, first_id, scale, sum);
}

}  // namespace shoal::cuda
