// A quantized matrix times a few tokens.

#include "device/cuda/kernels/few_tokens.cuh"

namespace shoal::cuda {
namespace {

template <int kGroups, typename Total, typename Feed>
__global__ void __launch_bounds__(kFewThreads, resident_blocks<Total>(kGroups))
    multiply_few_kernel(TiledMatrix matrix, int term_blocks, Tensor input, Splits<Total> splits,
                        Epilogue epilogue) {
  let_next_kernel_start();
  multiply_row_block(
      matrix, static_cast<int>(blockIdx.x), term_blocks, input, [](int token) { return token; }, splits,
      epilogue, shared_memory<FewShared<kGroups, Feed>>());
}

struct FewLaunch {
  template <int kGroups, typename Total, typename Feed>
  void with() {
    Splits<Total> splits;
    const Grid grid = split_grid<kGroups>(queue, row_blocks_of(matrix.tiles), matrix.blocks, waves, splits);
    launch<multiply_few_kernel<kGroups, Total, Feed>, FewShared<kGroups, Feed>>(
        queue, grid, kFewThreads, matrix, term_blocks, input, splits, epilogue);
  }

  template <int kMaxTokens, typename Total, typename Feed>
  void with_fewest_groups() {
    if constexpr (kMaxTokens > kGroupTokens) {
      if (input.rows <= kMaxTokens / 2) {
        with_fewest_groups<kMaxTokens / 2, Total, Feed>();
        return;
      }
    }
    with<kMaxTokens / kGroupTokens, Total, Feed>();
  }

  template <int kMaxTokens, typename Total>
  void with_registers() {
    visit_form(matrix, [this]<typename Form>(Form /*form*/) {
      this->with_fewest_groups<kMaxTokens, Total, RegisterFeed<Form>>();
    });
  }

  Queue queue;
  TiledMatrix matrix;
  Tensor input;
  Epilogue epilogue;
  int waves = 1;
  int term_blocks = 0;
};

}  // namespace

void multiply_few(const Queue& queue, const MatmulVariant& variant, const TiledMatrix& matrix, Tensor input,
                  const Epilogue& epilogue) {
  FewLaunch few = {queue, matrix, input, epilogue, variant.waves};
  if (variant.kernel == MatmulVariant::pipelined) {
    few.with_fewest_groups<kMaxFusedTokens, float, PipelinedFeed>();
  } else {
    few.with_registers<kMaxFusedTokens, float>();
  }
}

size_t pipelined_shared_bytes() { return sizeof(FewShared<kMaxFusedTokens / kGroupTokens, PipelinedFeed>); }

void multiply_few_exactly(const Queue& queue, const TiledMatrix& matrix, int64_t segment, Tensor input,
                          const Epilogue& epilogue) {
  const int term_blocks = segment % (int64_t{kStageBlocks} * matrix.block_values) == 0 ? kStageBlocks : 1;
  FewLaunch{queue, matrix, input, epilogue, /*waves=*/1, term_blocks}
      .with_registers<kMaxExactTokens, double>();
}

}  // namespace shoal::cuda
