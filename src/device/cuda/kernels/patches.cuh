#pragma once

#include "device/cuda/kernels/decode.cuh"

// How multiply_many deals its output to thread blocks, in patches of some tiles by some tokens, and how their
// sums reach it.

namespace shoal::cuda {

inline constexpr int kPatchTiles = 12;  // a warp each
inline constexpr int kPatchRows = kPatchTiles * kTileRows;
inline constexpr int kFillingWarps = 4;
inline constexpr int kPatchThreads = (kPatchTiles + kFillingWarps) * kWarpLanes;
inline constexpr int kSlabValues = 64;  // of a token's inputs: one swizzled row in shared memory
inline constexpr int kSlabPacks = kSlabValues / kPackValues;

// Patches are numbered by tiles and then by tokens, so that those with the same weights run together.
// The first fill the GPU evenly, with a thread block each. The inputs of the rest are split.
struct Patches {
  constexpr int64_t thread_blocks() const { return whole + (int64_t{rest} * splits); }

  int token_patches = 0;
  int stages = 0;
  int whole = 0;
  int rest = 0;
  int splits = 1;
  float* partial = nullptr;  // [patch of the rest][split][token][row]
  unsigned* arrivals = nullptr;
};

inline Patches deal_patches(Queue queue, int tiles, int64_t token_patches, int patch_tokens, int64_t stages) {
  constexpr int64_t kStartStages = 4;  // what a thread block costs beside its own
  const int64_t patch_sums = int64_t{kPatchRows} * patch_tokens;
  const int64_t count = ceil_div(tiles, kPatchTiles) * token_patches;
  const int64_t rest = count % queue.multiprocessors;
  const auto cost_of = [&](int64_t splits) {
    return (ceil_div(rest * splits, queue.multiprocessors) * (ceil_div(stages, splits) + kStartStages)) +
           splits;
  };
  int64_t best = 1;
  for (int64_t splits = 2;
       splits <= stages && rest * splits * patch_sums * size_of(DType::f32) <= queue.scratch_bytes;
       ++splits) {
    if (cost_of(splits) < cost_of(best)) best = splits;
  }
  return {.token_patches = static_cast<int>(token_patches),
          .stages = static_cast<int>(stages),
          .whole = static_cast<int>(count - rest),
          .rest = static_cast<int>(rest),
          .splits = static_cast<int>(best),
          .partial = queue.take(best > 1 ? rest * best : 0, patch_sums, DType::f32).row(0),
          .arrivals = queue.arrivals};
}

// A thread block's work.
struct Share {
  __device__ explicit Share(const Patches& patches)
      : splits(static_cast<int>(blockIdx.x) < patches.whole ? 1 : patches.splits),
        split((static_cast<int>(blockIdx.x) - patches.whole) % splits),
        among_rest((static_cast<int>(blockIdx.x) - patches.whole) / splits),
        first_tile((patches.whole + among_rest) / patches.token_patches * kPatchTiles),
        token_patch((patches.whole + among_rest) % patches.token_patches),
        first_stage(split * patches.stages / splits),
        stages(((split + 1) * patches.stages / splits) - first_stage) {}

  // Tiles past the end repeat the last.
  __device__ int tile_at(const TiledMatrix& matrix, int index) const {
    return std::min(first_tile + index, matrix.tiles - 1);
  }

  int splits;
  int split;
  int among_rest;  // negative for a whole patch
  int first_tile;
  int token_patch;
  int first_stage;
  int stages;
};

// In shared memory, [token][row]. The padding puts a quad's tokens in different banks.
inline constexpr int kSumsStride = kPatchRows + 4;
template <int kTokens>
using PatchSums = std::array<float, size_t{kTokens} * kSumsStride>;

// A warp's tile, to [token][row].
template <int kStride, size_t kGroups>
__device__ void write_sums(const std::array<float4, kGroups>& sums, float* patch) {
  float* own = patch + ((2 * index_in_quad() * kStride) + (warp_index() * kTileRows) + quad_index());
#pragma unroll
  for (size_t group = 0; group < kGroups; ++group) {
    float* place = own + (group * kGroupTokens * kStride);
    place[0] = sums[group].x;
    place[kStride] = sums[group].y;
    place[kHalfTile] = sums[group].z;
    place[kStride + kHalfTile] = sums[group].w;
  }
}

// Adds up the splits of a patch, in their order.
template <int kTokens>
__device__ void join_splits(const float* partial, int splits, int tokens, float* sums) {
  constexpr int kRowFours = kPatchRows / 4;
  constexpr int kTogether = 4;  // tokens, whose loads overlap
  const int four = thread_index() % kRowFours;
  if (thread_index() >= kPatchThreads / kRowFours * kRowFours) return;
  for (int first = thread_index() / kRowFours * kTogether; first < tokens;
       first += kPatchThreads / kRowFours * kTogether) {
    std::array<float4, kTogether> totals = {};
#pragma unroll 4
    for (int split = 0; split < splits; ++split) {
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const float4 term = __ldcg(reinterpret_cast<const float4*>(partial) +
                                   ((((split * kTokens) + first + i) * kRowFours) + four));
        totals[i] = {totals[i].x + term.x, totals[i].y + term.y, totals[i].z + term.z, totals[i].w + term.w};
      }
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      reinterpret_cast<float4*>(sums + (int64_t{first + i} * kSumsStride))[four] = totals[i];
    }
  }
}

// A thread takes half a tile, for every so many tokens.
__device__ inline void store_patch(float* sums, const std::array<TileHeader, kPatchTiles>& headers,
                                   int tokens, const Epilogue& epilogue) {
  const bool is_gated = epilogue.gate.is_present();
  const int lanes = is_gated ? kPatchTiles : 2 * kPatchTiles;
  if (thread_index() >= kPatchThreads / lanes * lanes) return;
  const int tile = thread_index() % lanes / 2 * (is_gated ? 2 : 1);
  const int first_row = thread_index() % 2 * kHalfTile;
  const TileHeader header = headers[tile];
  const Tensor& output = epilogue.output;
  const int column = header.output_of(first_row);
  const int rows = header.rows - first_row;
  const bool is_pack =
      rows >= kPackValues && header.output_step == 1 && column % kPackValues == 0 && is_packable(output);
  Pack<kPackValues> biases = {};
  Pack<kPackValues> gate_biases = {};
#pragma unroll
  for (int i = 0; i < kPackValues; ++i) {
    if (i >= rows || epilogue.bias == nullptr) continue;
    biases[i] = epilogue.bias[header.output_of(first_row + i)];
    if (is_gated) gate_biases[i] = epilogue.bias[header.output_of(first_row + i) + (output.cols / 2)];
  }
  const Tensor patch = {sums, tokens, kPatchRows, kSumsStride};
  for (int token = thread_index() / lanes; token < tokens; token += kPatchThreads / lanes) {
    Pack<kPackValues> values = load_pack<kPackValues>(patch, token, (tile * kTileRows) + first_row);
#pragma unroll
    for (int i = 0; i < kPackValues; ++i) values[i] += biases[i];
    if (is_gated) {
      const Pack<kPackValues> gates =
          load_pack<kPackValues>(patch, token, ((tile + 1) * kTileRows) + first_row);
#pragma unroll
      for (int i = 0; i < kPackValues; ++i) {
        values[i] = gated(epilogue.gate, values[i], gates[i] + gate_biases[i]);
      }
    }
    if (is_pack) {
      store_pack<kPackValues>(output, token, column, values);
      continue;
    }
#pragma unroll
    for (int i = 0; i < kPackValues; ++i) {
      if (i < rows) store(output, token, header.output_of(first_row + i), values[i]);
    }
  }
}

}  // namespace shoal::cuda
