// Experts' matrices in any form, in float32. A thread takes one output of a few rows.

#include "device/cuda/kernels/decode.cuh"

namespace shoal::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kThreadRows = kLeastRunRows;

__device__ int input_row(const ExpertMatmul& matmul, int row) {
  return matmul.input_rows != nullptr ? matmul.input_rows[row] : row;
}

// Negative for padding.
__device__ int64_t output_of(const WeightPart& part, int row) {
  if (!part.is_tiled()) return row < part.dense.rows ? part.first_output + row : -1;
  if (row >= part.tiled.tiles * kTileRows) return -1;
  const TileHeader& header = part.tiled.headers[row / kTileRows];
  return row % kTileRows < header.rows ? header.output_of(row % kTileRows) : -1;
}

// The grid is (runs and their pieces of kThreadRows, rows of a part, parts).
__global__ void __launch_bounds__(kThreads) plain_experts_kernel(ExpertMatmul matmul, bool takes_all) {
  const int pieces = matmul.run_rows / kThreadRows;
  const ExpertRun run = matmul.runs[blockIdx.x / pieces];
  const auto skipped = static_cast<int>(blockIdx.x % pieces) * kThreadRows;
  const int count = run.row_count - skipped;
  if (count <= 0) return;
  const ExpertEntry& expert = matmul.experts[run.expert];
  if ((!takes_all && expert.kind != kNoKind) || static_cast<int>(blockIdx.z) >= expert.part_count) return;
  const WeightPart part = expert.parts[blockIdx.z];
  const int row = (static_cast<int>(blockIdx.y) * kThreads) + thread_index();
  const int64_t output = output_of(part, row);
  if (output < 0) return;

  const int first_row = run.first_row + skipped;
  const int lead = part.tiled.lead;
  std::array<float, kThreadRows> sums = {};
  for (int column = lead / kPackValues * kPackValues; column < lead + matmul.input.cols;
       column += kPackValues) {
    const Pack<kPackValues> weights = part.is_tiled()
                                          ? pack_at(part.tiled, row / kTileRows, row % kTileRows, column)
                                          : load_term<false>(part.dense, row, column, kPackValues);
#pragma unroll
    for (int t = 0; t < kThreadRows; ++t) {
      if (t >= count) break;
      const int source = input_row(matmul, first_row + t);
      float term = 0;
#pragma unroll
      for (int i = 0; i < kPackValues; ++i) {
        const int input = column + i - lead;
        if (input >= 0 && input < matmul.input.cols) {
          term = fmaf(weights[i], load(matmul.input, source, input), term);
        }
      }
      sums[t] += term;
    }
  }
#pragma unroll
  for (int t = 0; t < kThreadRows; ++t) {
    if (t < count) store_sum(matmul.output, first_row + t, output, expert.bias, sums[t]);
  }
}

__global__ void __launch_bounds__(kThreads) reorder_kernel(ExpertMatmul matmul) {
  const ExpertRun run = matmul.runs[blockIdx.x];
  const int64_t column = (int64_t{blockIdx.y} * kThreads) + thread_index();
  if (run.row_count == 0 || column >= matmul.output.cols) return;
  const int32_t* order = matmul.experts[run.expert].input_order;
  const int64_t source = order != nullptr ? order[column] : column;
  for (int row = run.first_row; row < run.rows().end; ++row) {
    store(matmul.output, row, column, load(matmul.input, input_row(matmul, row), source));
  }
}

}  // namespace

void plain_experts(const Queue& queue, const ExpertMatmul& matmul, bool takes_all, int64_t max_parts,
                   int64_t max_part_rows) {
  const Grid grid = {matmul.max_runs * (matmul.run_rows / kThreadRows), ceil_div(max_part_rows, kThreads),
                     max_parts};
  launch<plain_experts_kernel>(queue, grid, kThreads, matmul, takes_all);
}

void reorder_expert_inputs(const Queue& queue, const ExpertMatmul& matmul) {
  launch<reorder_kernel>(queue, {matmul.max_runs, ceil_div(matmul.output.cols, kThreads)}, kThreads, matmul);
}

}  // namespace shoal::cuda
