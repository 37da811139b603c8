// Each run of rows times its own expert's matrix. A thread block takes one row block of one run, and looks up
// which expert that is, so one launch serves all experts and reads only those that were chosen.

#include "device/cuda/kernels/few_tokens.cuh"

namespace shoal::cuda {
namespace {

// A kind's launch. Its grid's x counts runs, and within them row blocks.
struct KindMatmul : ExpertMatmul {
  int kind = 0;
  int row_blocks = 0;
  Gate gate;
  Splits<float> splits;
};

template <typename Inner>
struct Shared {
  Inner inner;
  std::array<int32_t, kExpertRunRows.back()> input_rows;
  Epilogue epilogue;  // which the main loop has no registers for
};

// Calls multiply(offset of the expert, row block, input, row_of, epilogue), unless the run is not this
// launch's.
template <typename Inner, typename Multiply>
__device__ void with_own_run(const KindMatmul& matmul, Shared<Inner>& shared, const Multiply& multiply) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const ExpertRun run = matmul.runs[blockIdx.x / matmul.row_blocks];
  if (run.row_count == 0) return;
  const ExpertEntry& expert = matmul.experts[run.expert];
  if (expert.kind != matmul.kind) return;
  if (const int row = run.first_row + thread_index(); thread_index() < run.row_count) {
    shared.input_rows[thread_index()] = matmul.input_rows != nullptr ? matmul.input_rows[row] : row;
  }
  if (thread_index() == 0) shared.epilogue = {matmul.output.row_range(run.rows()), expert.bias, matmul.gate};
  __syncthreads();
  multiply(
      expert.offset, static_cast<int>(blockIdx.x % matmul.row_blocks),
      matmul.input.row_range({0, run.row_count}), [&](int token) { return shared.input_rows[token]; },
      shared.epilogue);
}

template <int kGroups, typename Form>
struct QuantizedShared : Shared<FewShared<kGroups, RegisterFeed<Form>>> {
  TiledMatrix matrix;  // here for the same reason as the epilogue
};

template <int kGroups, typename Form>
__global__ void __launch_bounds__(kFewThreads, resident_blocks<float>(kGroups))
    multiply_experts_kernel(KindMatmul matmul, TiledMatrix first) {
  auto& shared = shared_memory<QuantizedShared<kGroups, Form>>();
  with_own_run(
      matmul, shared,
      [&](int64_t offset, int row_block, const Tensor& input, const auto& row_of, const Epilogue& epilogue) {
        if (thread_index() == 0) shared.matrix = first.moved(offset);
        __syncthreads();
        multiply_row_block(shared.matrix, row_block, /*term_blocks=*/0, input, row_of, matmul.splits,
                           epilogue, shared.inner);
      });
}

// Plain rows are read as they lie. A lane's pack of a row matches its pack of a block of 8-bit codes.
using DenseForm = Form<ScaleForm::plain, kHalfBlock>;
constexpr int kDenseStageValues = kStageBlocks * DenseForm::kValues;

template <int kGroups>
struct DenseShared {
  std::array<StageInputs<kGroups, DenseForm>, 2> inputs;
  bool is_last_split;
};

// A lane's share of its warp's two tiles, which with a gate are values and their gates.
class DenseTiles {
 public:
  using Stage =
      std::array<std::array<std::array<uint4, 2>, kStageBlocks>, kWarpTiles>;  // of rows g and g + 8

  __device__ DenseTiles(const Tensor& weights, int64_t offset, int row_block, bool is_gated)
      : packs_(moved_by(static_cast<const uint4*>(weights.data), offset) + index_in_quad()),
        row_packs_(static_cast<int>(weights.cols / kPackValues)),
        rows_(static_cast<int>(weights.rows)),
        gap_(is_gated ? rows_ / 2 : kTileRows),
        first_(((row_block * kFewWarps) + warp_index()) * kTileRows * (is_gated ? 1 : kWarpTiles)),
        end_(is_gated ? gap_ : rows_) {}

  __device__ TileHeader header(int tile) const {
    const int first = first_ + (tile * gap_);
    return {.first_output = first, .output_step = 1, .rows = end_ - first};
  }

  // Zeros past a row's end. Rows past the last repeat it.
  __device__ Stage fetch(int stage) const {
    Stage loaded = {};
#pragma unroll
    for (int i = 0; i < kWarpTiles * 2 * kStageBlocks; ++i) {
      const int tile = i / (2 * kStageBlocks);
      const int half = i / kStageBlocks % 2;
      const int row = std::min(first_ + (tile * gap_) + (half * kHalfTile) + quad_index(), rows_ - 1);
      const int pack = ((stage * kStageBlocks) + (i % kStageBlocks)) * DenseForm::kPacks;
      if (pack + index_in_quad() < row_packs_) {
        loaded[tile][i % kStageBlocks][half] = load_once(packs_ + ((row * row_packs_) + pack));
      }
    }
    return loaded;
  }

 private:
  const uint4* packs_;
  int row_packs_;
  int rows_;
  int gap_;  // between the two tiles
  int first_;
  int end_;  // of the outputs that are written
};

template <int kGroups>
__device__ void multiply_dense_stage(const DenseTiles::Stage& weights,
                                     const StageInputs<kGroups, DenseForm>& inputs, Sums<kGroups>& sums) {
#pragma unroll
  for (int i = 0; i < kStageBlocks * kGroups; ++i) {
    const int block = i / kGroups;
    const uint4 values =
        inputs[(i % kGroups * kGroupTokens) + quad_index()][(block * DenseForm::kPacks) + index_in_quad()];
#pragma unroll
    for (int tile = 0; tile < kWarpTiles; ++tile) {
      const auto& [upper, lower] = weights[tile][block];
      multiply_add({upper.x, lower.x, upper.y, lower.y}, {values.x, values.y}, sums[tile][i % kGroups]);
      multiply_add({upper.z, lower.z, upper.w, lower.w}, {values.z, values.w}, sums[tile][i % kGroups]);
    }
  }
}

template <int kGroups>
__global__ void __launch_bounds__(kFewThreads, resident_blocks<float>(kGroups))
    multiply_dense_experts_kernel(KindMatmul matmul, Tensor first) {
  auto& shared = shared_memory<Shared<DenseShared<kGroups>>>();
  with_own_run(
      matmul, shared,
      [&](int64_t offset, int row_block, const Tensor& input, const auto& row_of, const Epilogue& epilogue) {
        auto& inputs = shared.inner.inputs;
        const DenseTiles tiles(first, offset, row_block, epilogue.gate.is_present());
        const SplitStages stages(static_cast<int>(ceil_div(first.cols, kDenseStageValues)));
        DenseTiles::Stage next = tiles.fetch(stages.first);
        fetch_inputs<DenseForm>(input, row_of, stages.first, inputs[stages.first & 1]);
        Sums<kGroups> sums = {};
        for (int stage = stages.first; stage < stages.end; ++stage) {
          finish_copies();
          __syncthreads();
          const DenseTiles::Stage weights = next;
          if (stage + 1 < stages.end) {
            next = tiles.fetch(stage + 1);
            fetch_inputs<DenseForm>(input, row_of, stage + 1, inputs[(stage + 1) & 1]);
          }
          multiply_dense_stage<kGroups>(weights, inputs[stage & 1], sums);
        }
        if (gridDim.y > 1 && !join_splits<kGroups>(matmul.splits, shared.inner.is_last_split, sums)) return;
        store_sums<kGroups, float>(tiles.header(0), tiles.header(1), sums, epilogue);
      });
}

template <int kRunRows>
void launch_kind(const Queue& queue, KindMatmul matmul, const WeightPart& first) {
  constexpr int kGroups = kRunRows / kGroupTokens;
  const int64_t dense_tiles = matmul.gate.is_present() ? 2 * ceil_div(first.dense.rows / 2, kTileRows)
                                                       : ceil_div(first.dense.rows, kTileRows);
  matmul.row_blocks = static_cast<int>(row_blocks_of(first.is_tiled() ? first.tiled.tiles : dense_tiles));
  // How the inputs are split depends on the batch, and changes the last bits.
  const Grid grid =
      split_grid<kGroups>(queue, matmul.max_runs * matmul.row_blocks,
                          first.is_tiled() ? first.tiled.blocks : first.dense.cols / DenseForm::kValues,
                          /*waves=*/queue.is_reproducible ? 0 : 1, matmul.splits);
  const auto launch_form = [&]<typename Form>(Form /*form*/) {
    launch<multiply_experts_kernel<kGroups, Form>, QuantizedShared<kGroups, Form>>(queue, grid, kFewThreads,
                                                                                   matmul, first.tiled);
  };
  if (!first.is_tiled()) {
    launch<multiply_dense_experts_kernel<kGroups>, Shared<DenseShared<kGroups>>>(queue, grid, kFewThreads,
                                                                                 matmul, first.dense);
  } else if (first.tiled.can_be_fused()) {
    visit_form(first.tiled, launch_form);
  } else {
    launch_form(Form<ScaleForm::nested, kBlockValues, 2>());
  }
}

}  // namespace

void multiply_experts(const Queue& queue, const ExpertMatmul& matmul, int kind, const WeightPart& first,
                      const Gate& gate) {
  const KindMatmul of_kind = {matmul, kind, 0, gate};
  if (matmul.run_rows == kExpertRunRows[0]) {
    launch_kind<kExpertRunRows[0]>(queue, of_kind, first);
  } else if (matmul.run_rows == kExpertRunRows[1]) {
    launch_kind<kExpertRunRows[1]>(queue, of_kind, first);
  } else {
    launch_kind<kExpertRunRows[2]>(queue, of_kind, first);
  }
}

}  // namespace shoal::cuda
