// A quantized matrix times many tokens, on Hopper's asynchronous tensor cores.
//
// Most warps of a thread block dequantize a tile each in their registers, and multiply it. The rest keep a
// ring in shared memory filled with codes, scales and inputs.

#include "device/cuda/kernels/hopper_ptx.cuh"
#include "device/cuda/kernels/patches.cuh"
#include "device/cuda/kernels/reduce.cuh"

namespace shoal::cuda {
namespace {

constexpr int kStageBlocks = 2;

// One stage of a patch.
template <int kGroups, typename Form>
struct alignas(1024) Slot {
  template <typename T>
  using BySpan = std::array<std::array<std::array<T, kHalfTile>, kStageBlocks * Form::kSpans>, kPatchTiles>;

  std::array<uint4, kGroups * kGroupTokens * kStageBlocks * Form::kPacks> inputs;
  std::array<std::array<std::array<uint4, kWarpLanes>, kStageBlocks>, kPatchTiles> codes;
  // These hold pairs of bfloat16, for rows g and g + 8. A scale is the sum of two, so that it is not rounded.
  BySpan<uint2> scales;
  BySpan<uint32_t> offsets;  // minus the zero points
};

template <int kGroups, typename Form>
struct Shared {
  using IsOptional = std::true_type;
  static constexpr int kSlots = std::min<int>(kFillingWarps, (192 << 10) / sizeof(Slot<kGroups, Form>));

  union {
    std::array<Slot<kGroups, Form>, kSlots> slots;
    PatchSums<kGroups * kGroupTokens> sums;
  };
  LevelTable<Form> table;
  CodeBook book;
  std::array<TileHeader, kPatchTiles> headers;
  std::array<Barrier, kSlots> filled;
  std::array<Barrier, kSlots> drained;
  Barrier done;  // with the slots, whose place the sums take
  bool is_last_split;
};

// A warp fills one slot, again and again. It asks for the scales before it waits for its turn.
template <int kGroups, typename Form>
__device__ void fill_slot(const TiledMatrix& matrix, const uint4* inputs, const Share& share, int index,
                          Shared<kGroups, Form>& shared) {
  constexpr int kSpans = kStageBlocks * Form::kSpans;
  constexpr int kLaneTiles = kPatchTiles * kSpans * kHalfTile / kWarpLanes;
  auto& slot = shared.slots[index];
  const int g = lane_index() % kHalfTile;
  const int span = lane_index() / kHalfTile % kSpans;
  const auto own_tile = [&](int i) {
    return (i * kPatchTiles / kLaneTiles) + (lane_index() / kHalfTile / kSpans);
  };
  for (int turn = 0, stage = index; stage < share.stages; ++turn, stage += Shared<kGroups, Form>::kSlots) {
    const int first_block = (share.first_stage + stage) * kStageBlocks;
    const int block = std::min(first_block + (span / Form::kSpans), matrix.blocks - 1);
    std::array<StoredScales, kLaneTiles> stored = {};
#pragma unroll
    for (int i = 0; i < kLaneTiles; ++i) {
      stored[i] =
          load_scales(matrix, Form::kScales, shared.headers[own_tile(i)], share.tile_at(matrix, own_tile(i)),
                      span_at<Form>(matrix, block, span % Form::kSpans), g);
    }
    if (turn > 0) wait_for_phase(shared.drained[index], turn - 1);
    if (const int tile = lane_index(); tile < kPatchTiles) {
      start_bulk_copy(&slot.codes[tile],
                      codes_at(matrix, share.tile_at(matrix, tile), first_block, /*lane=*/0),
                      sizeof(slot.codes[tile]), shared.filled[index]);
    }
#pragma unroll
    for (int i = 0; i < kLaneTiles; ++i) {
      const auto [scales, zero_points] =
          decode_scales(matrix, Form::kScales, shared.book, shared.headers[own_tile(i)].offset, stored[i], g);
      const uint32_t rounded = pack_bf16(scales.x, scales.y);
      slot.scales[own_tile(i)][span][g] = {rounded, pack_bf16(scales.x - widen(DType::bf16, rounded),
                                                              scales.y - widen(DType::bf16, rounded >> 16))};
      if constexpr (Form::kHasZeroPoints) {
        slot.offsets[own_tile(i)][span][g] = pack_bf16(-zero_points.x, -zero_points.y);
      }
    }
    __syncwarp();
    if (turn == 0) wait_for_previous_kernel();
    if (lane_index() == 0) {
      start_bulk_copy(&slot.inputs, inputs + (stage * slot.inputs.size()), sizeof(slot.inputs),
                      shared.filled[index]);
    }
  }
}

// One block of the warp's tile.
template <int kGroups, typename Form>
__device__ BlockFragments<Form> dequantize(const LevelTable<Form>& table, const Slot<kGroups, Form>& slot,
                                           int block) {
  constexpr int kSpanFragments = Form::kFragments / Form::kSpans;
  constexpr uint32_t kMinusZeros = 0x80008000;
  BlockFragments<Form> fragments = table.decode(slot.codes[warp_index()][block][lane_index()]);
#pragma unroll
  for (int span = 0; span < Form::kSpans; ++span) {
    const uint2 scales = slot.scales[warp_index()][(block * Form::kSpans) + span][quad_index()];
    const uint32_t offsets = slot.offsets[warp_index()][(block * Form::kSpans) + span][quad_index()];
    const auto scaled = [&](uint32_t pair, int half) {
      const auto twice = [&](uint32_t both) { return __byte_perm(both, 0, half == 0 ? 0x1010 : 0x3232); };
      if constexpr (Form::kHasZeroPoints) pair = add_bf16_pairs(pair, twice(offsets));
      return fma_bf16_pairs(pair, twice(scales.x), fma_bf16_pairs(pair, twice(scales.y), kMinusZeros));
    };
#pragma unroll
    for (int i = 0; i < kSpanFragments; ++i) {
      uint4& pairs = fragments[(span * kSpanFragments) + i];
      pairs = {scaled(pairs.x, 0), scaled(pairs.y, 1), scaled(pairs.z, 0), scaled(pairs.w, 1)};
    }
  }
  return fragments;
}

// While four warps wait for their product, the others dequantize.
template <int kGroups, typename Form>
__device__ void multiply_tile(int stages, Shared<kGroups, Form>& shared, std::array<float4, kGroups>& sums) {
  constexpr int kSlots = Shared<kGroups, Form>::kSlots;
  constexpr int kSlabFragments = kSlabValues / 16;
  constexpr int kRowBytes = kSlabPacks * sizeof(uint4);
#pragma unroll
  for (float4& four : sums) pin(four);
  for (int turn = 0; turn * kSlots < stages; ++turn) {
#pragma unroll
    for (int index = 0; index < kSlots; ++index) {
      if ((turn * kSlots) + index >= stages) break;
      const auto& slot = shared.slots[index];
      wait_for_phase(shared.filled[index], turn);
#pragma unroll
      for (int block = 0; block < kStageBlocks; ++block) {
        const BlockFragments<Form> fragments = dequantize(shared.table, slot, block);
        begin_products();
#pragma unroll
        for (int i = 0; i < Form::kFragments; ++i) {
          const int step = (block * Form::kFragments) + i;
          start_product<kGroups>(
              fragments[i], shared_address(&slot.inputs),
              (step / kSlabFragments * kGroups * kGroupTokens * kRowBytes) + (step % kSlabFragments * 32),
              sums.data());
        }
        finish_products();
      }
      if (lane_index() == 0) arrive_at(shared.drained[index]);
    }
  }
#pragma unroll
  for (float4& four : sums) pin(four);
}

template <int kGroups, typename Form>
__global__ void __launch_bounds__(kPatchThreads, 1)
    multiply_many_kernel(TiledMatrix matrix, const uint4* arranged, Patches patches, Epilogue epilogue) {
  using Own = Shared<kGroups, Form>;
  constexpr int kTokens = kGroups * kGroupTokens;
  let_next_kernel_start();
  auto& shared = shared_memory<Own>();
  const Share share(patches);
  if (const int index = thread_index(); index < kPatchTiles) {
    shared.headers[index] = matrix.headers[share.tile_at(matrix, index)];
    if (share.first_tile + index >= matrix.tiles) shared.headers[index].rows = 0;
    if (index == 0) set_up_barrier(shared.done, kPatchTiles);
    if (index < Own::kSlots) {
      set_up_barrier(shared.filled[index], kPatchTiles + 1);
      set_up_barrier(shared.drained[index], kPatchTiles);
    }
  }
  copy_book(*matrix.book, shared.book);
  __syncthreads();
  shared.table.fill(shared.book);
  __syncthreads();

  float* const partial =
      patches.partial + (int64_t{std::max(share.among_rest, 0)} * share.splits * kTokens * kPatchRows);
  const int warp = __shfl_sync(kAllLanes, warp_index(), 0);  // which tells the compiler that all lanes agree
  if (warp < kPatchTiles) {
    std::array<float4, kGroups> sums = {};
    multiply_tile<kGroups, Form>(share.stages, shared, sums);
    wait_for_previous_kernel();
    if (share.splits > 1) {
      write_sums<kPatchRows>(sums, partial + (int64_t{share.split} * kTokens * kPatchRows));
    } else {
      if (lane_index() == 0) arrive_at(shared.done);
      wait_for_phase(shared.done, 0);
      write_sums<kSumsStride>(sums, shared.sums.data());
    }
  } else {
    if (const int slot = warp - kPatchTiles; slot < Own::kSlots) {
      const int64_t stage = (int64_t{share.token_patch} * patches.stages) + share.first_stage;
      fill_slot(matrix, arranged + (stage * shared.slots[0].inputs.size()), share, slot, shared);
    }
    wait_for_previous_kernel();
  }
  epilogue.output = epilogue.output.row_range({int64_t{share.token_patch} * kTokens, epilogue.output.rows});
  const int tokens = std::min(kTokens, static_cast<int>(epilogue.output.rows));
  if (share.splits > 1) {
    if (!is_last_to_arrive(patches.arrivals + share.among_rest, share.splits, shared.is_last_split)) return;
    join_splits<kTokens>(partial, share.splits, tokens, shared.sums.data());
  }
  __syncthreads();
  store_patch(shared.sums.data(), shared.headers, tokens, epilogue);
}

template <int kTokens, typename Form>
void launch_many(Queue queue, const TiledMatrix& matrix, Tensor input, const Epilogue& epilogue) {
  if constexpr (kTokens > kLeastPatchTokens) {
    if (input.rows <= kTokens / 2) {
      launch_many<kTokens / 2, Form>(queue, matrix, input, epilogue);
      return;
    }
  }
  constexpr int kGroups = kTokens / kGroupTokens;
  const int64_t stages = ceil_div(matrix.blocks, kStageBlocks);
  const Tensor arranged =
      queue.take(round_up(input.rows, kTokens), stages * kStageBlocks * Form::kValues, DType::bf16);
  arrange_inputs(queue, input, matrix.lead, kTokens, arranged);
  const Patches patches = deal_patches(queue, matrix.tiles, arranged.rows / kTokens, kTokens, stages);
  launch<multiply_many_kernel<kGroups, Form>, Shared<kGroups, Form>>(
      queue, {.x = patches.thread_blocks(), .may_start_early = true}, kPatchThreads, matrix,
      static_cast<const uint4*>(arranged.data), patches, epilogue);
}

}  // namespace

void multiply_many(const Queue& queue, const TiledMatrix& matrix, Tensor input, const Epilogue& epilogue) {
  visit_form(matrix, [&]<typename Form>(Form /*form*/) {
    launch_many<kMostPatchTokens, Form>(queue, matrix, input, epilogue);
  });
}

}  // namespace shoal::cuda
