// The inputs of multiply_many, as they must lie in shared memory.

#include "device/cuda/kernels/decode.cuh"
#include "device/cuda/kernels/patches.cuh"

namespace shoal::cuda {
namespace {

constexpr int kMaxThreads = 256;

// A quad takes half a slab of one token. Lane t writes pair t of each of its four packs, which is the order
// of a tile's fragments. The grid is (slabs, tokens).
template <bool kIsPackable>
__global__ void __launch_bounds__(kMaxThreads)
    arrange_inputs_kernel(Tensor input, int lead, int patch_tokens, uint4* arranged) {
  let_next_kernel_start();
  const auto slab = static_cast<int>(blockIdx.x);
  const int token = ((static_cast<int>(blockIdx.y) * thread_count()) + thread_index()) / kSlabPacks;
  const int pack = thread_index() % kSlabPacks;
  const int first_column = (slab * kSlabValues) + (pack / 4 * kHalfBlock) + (2 * index_in_quad()) - lead;
  const auto has = [&](int column) { return token < input.rows && column >= 0 && column < input.cols; };
  const auto pair_at = [&](int index) -> uint32_t {
    const int column = first_column + (index * kPackValues);
    if constexpr (kIsPackable) {
      return has(column) ? *static_cast<const uint32_t*>(input.address(token, column)) : 0;
    }
    return pack_bf16(has(column) ? load(input, token, column) : 0,
                     has(column + 1) ? load(input, token, column + 1) : 0);
  };
  const int64_t row =
      (((int64_t{token / patch_tokens} * gridDim.x) + slab) * patch_tokens) + (token % patch_tokens);
  wait_for_previous_kernel();
  arranged[(row * kSlabPacks) + (pack ^ (token % kSlabPacks))] = {pair_at(0), pair_at(1), pair_at(2),
                                                                  pair_at(3)};
}

}  // namespace

void arrange_inputs(const Queue& queue, Tensor input, int lead, int patch_tokens, Tensor arranged) {
  const int threads = std::min(kMaxThreads, patch_tokens * kSlabPacks);
  const Grid grid = {
      .x = arranged.cols / kSlabValues, .y = arranged.rows * kSlabPacks / threads, .may_start_early = true};
  auto* const packs = static_cast<uint4*>(arranged.data);
  if (input.dtype == DType::bf16 && lead % 2 == 0 && moves_packs(queue, input)) {
    launch<arrange_inputs_kernel<true>>(queue, grid, threads, input, lead, patch_tokens, packs);
  } else {
    launch<arrange_inputs_kernel<false>>(queue, grid, threads, input, lead, patch_tokens, packs);
  }
}

}  // namespace shoal::cuda
