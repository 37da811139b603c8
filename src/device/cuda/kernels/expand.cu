// Quantized weights as plain values, which are exactly decode_row's before any rounding to bfloat16.

#include "device/cuda/kernels/decode.cuh"

namespace shoal::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kWarpBlocks = 4;  // loaded together

// Eight values, of which those outside the tensor are padding.
template <bool kIsPackable>
__device__ void store_levels(Pack<kPackValues> values, float zero_point, float scale, const Tensor& expanded,
                             int64_t row, int column) {
  if (row < 0) return;
#pragma unroll
  for (float& value : values) value = (value - zero_point) * scale;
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
    const int span = span_at(matrix, block * matrix.block_values);
    stored[i][0] = load_scales(matrix, matrix.form, header, tile, span);
    if (matrix.has_half_spans()) stored[i][1] = load_scales(matrix, matrix.form, header, tile, span + 1);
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
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (half * kHalfBlock == matrix.block_values) break;
      const auto [scales, zero_points] =
          decode_scales(matrix, matrix.form, book, header.offset,
                        matrix.has_half_spans() ? StoredScales(stored[i][half]) : StoredScales(stored[i][0]));
      const int column = ((first_block + i) * matrix.block_values) + (half * kHalfBlock) +
                         (index_in_quad() * kPackValues) - matrix.lead;
      store_levels<kIsPackable>(levels_of(book, matrix.has_bytes(), codes[i].x, codes[i].y, half),
                                zero_points.x, scales.x, expanded, upper, column);
      store_levels<kIsPackable>(levels_of(book, matrix.has_bytes(), codes[i].z, codes[i].w, half),
                                zero_points.y, scales.y, expanded, lower, column);
    }
  }
}

// Embeddings are hardly ever quantized, so this simply searches all tiles for the row.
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
    const int place = matrix.lead + column;
    const float value = pack_at(matrix, found / kTileRows, found % kTileRows, place)[place % kPackValues];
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
