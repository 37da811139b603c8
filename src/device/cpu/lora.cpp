#include "device/cpu/lora.h"

#include <algorithm>
#include <span>
#include <vector>

namespace shoal::cpu {
namespace {

// Neighbouring rows that take one adapter, with one part's factors.
struct LoraRun {
  Tensor own_columns(Tensor inner) const {
    return inner.row_range(rows).column_range(Range{0, factors->rank()}.shifted(first_inner));
  }
  std::span<float> outputs_in(const Tensor& tensor, int64_t row) const {
    return {tensor.row(row) + factors->outputs.begin, static_cast<size_t>(factors->outputs.size())};
  }

  Range rows;
  const LoraFactors* factors;
  int64_t first_inner;
};

std::vector<LoraRun> lora_runs(const LoraTable& table, const RowAdapters& adapters, int64_t row_count) {
  constexpr int64_t kMaxRows = 32;  // whose inputs stay cached
  std::vector<LoraRun> runs;
  runs.reserve(table.parts);
  for (Range rows; rows.end < row_count; rows.begin = rows.end) {
    const int32_t adapter = adapters.of(rows.begin);
    while (rows.end < row_count && rows.size() < kMaxRows && adapters.of(rows.end) == adapter) ++rows.end;
    for (int64_t part = 0; part < table.parts && adapter != kNoAdapter; ++part) {
      const LoraFactors& factors = table.of(adapter, part);
      if (factors.rank() > 0) runs.push_back({rows, &factors, part * table.max_rank});
    }
  }
  return runs;
}

// It owns nothing.
MatrixPiece as_piece(const Tensor& values) {
  const std::shared_ptr<std::byte> unowned(std::shared_ptr<void>(), static_cast<std::byte*>(values.data));
  return {.rows = values.rows,
          .width = values.cols,
          .values = {unowned, values.rows * values.cols * size_of(values.dtype)},
          .dtype = values.dtype};
}

// These two do one of `shares` of a run.
void shrink(const Kernels& kernels, const LoraRun& run, int64_t share, int64_t shares, Tensor input,
            Tensor inner) {
  constexpr int64_t kLotRows = 4;  // of the kernel's tile
  const MatrixPiece a = as_piece(run.factors->a);
  const Range lots = deal(ceil_div(a.rows, kLotRows), shares, share);
  if (lots.empty()) return;
  kernels.narrow_dense.multiply(
      {.piece = &a, .input = input.row_range(run.rows), .output = run.own_columns(inner)},
      {lots.begin * kLotRows, std::min(lots.end * kLotRows, a.rows)});
}

void expand(const Kernels& kernels, const LoraRun& run, int64_t share, int64_t shares, Tensor inner,
            Tensor output) {
  const auto& [a, b, outputs] = *run.factors;
  const Range tiles = deal(ceil_div(outputs.size(), kLoraTileOutputs), shares, share);
  if (tiles.empty()) return;
  const Range own = {tiles.begin * kLoraTileOutputs, std::min(tiles.end * kLoraTileOutputs, outputs.size())};
  kernels.add_lora(b.row_range({tiles.begin * a.rows, tiles.end * a.rows}), run.own_columns(inner),
                   output.row_range(run.rows).column_range(own.shifted(outputs.begin)));
}

// Calls work(run, share, shares), with as many shares of each run as keep the threads busy.
template <typename Work>
void share_out(const Context& context, const std::vector<LoraRun>& runs, int64_t products, const Work& work) {
  if (runs.empty()) return;
  const int64_t shares =
      std::ssize(runs) % context.threads == 0 ? 1 : ceil_div(int64_t{2} * context.threads, std::ssize(runs));
  context.for_each(std::ssize(runs) * shares, products,
                   [&](int64_t task) { work(runs[task / shares], task % shares, shares); });
}

// Whether a whole run is less than a thread's share of the matrix, and its products are few enough to add on
// one.
bool suits_side_tasks(const Context& context, const Weight& weight, const LoraTable& table, int64_t tokens) {
  constexpr int64_t kMaxProducts = 1 << 16;
  const int64_t run_weights = table.max_rank * (weight.inputs() + table.max_outputs);
  return tokens * weight.outputs() <= kMaxProducts &&
         4 * run_weights * context.threads < weight.inputs() * weight.outputs();
}

}  // namespace

void lora_shrink(Context& context, const LoraTable& table, const RowAdapters& adapters, int64_t segment,
                 Tensor input, Tensor inner) {
  const std::vector<LoraRun> runs = lora_runs(table, adapters, input.rows);
  if (segment > 0) {
    for (const LoraRun& run : runs) {
      const CpuWeight a(context, {run.factors->rank(), input.cols, {as_piece(run.factors->a)}});
      linear(context, a, nullptr, segment, input.row_range(run.rows), run.own_columns(inner));
    }
    return;
  }
  share_out(context, runs, input.rows * input.cols * table.inner_width(),
            [&](const LoraRun& run, int64_t share, int64_t shares) {
              shrink(context.kernels, run, share, shares, input, inner);
            });
}

void lora_expand(const Context& context, const LoraTable& table, const RowAdapters& adapters, Tensor inner,
                 Tensor output) {
  share_out(context, lora_runs(table, adapters, output.rows), output.rows * output.cols * table.max_rank,
            [&](const LoraRun& run, int64_t share, int64_t shares) {
              expand(context.kernels, run, share, shares, inner, output);
            });
}

// Both ways give the same bits.
void adapted_linear(Context& context, const CpuWeight& weight, const float* bias, const LoraUse& lora,
                    Tensor input, Tensor output) {
  if (!suits_side_tasks(context, weight, lora.table, input.rows)) {
    linear(context, weight, bias, /*segment=*/0, input, output);
    lora_shrink(context, lora.table, lora.adapters, /*segment=*/0, input, lora.inner);
    lora_expand(context, lora.table, lora.adapters, lora.inner, output);
    return;
  }
  const std::vector<LoraRun> runs = lora_runs(lora.table, lora.adapters, input.rows);
  const Tensor products =
      Tensor::of(context.lora_products.at_least<float>(output.rows * output.cols), output.rows, output.cols);
  const auto multiply = [&](int64_t index) {
    const LoraRun& run = runs[index];
    for (int64_t row = run.rows.begin; row < run.rows.end; ++row) {
      std::ranges::fill(run.outputs_in(products, row), 0);
    }
    shrink(context.kernels, run, 0, 1, input, lora.inner);
    expand(context.kernels, run, 0, 1, lora.inner, products);
  };
  linear(context, weight, bias, /*segment=*/0, input, output, {std::ssize(runs), std::ref(multiply)});
  for (const LoraRun& run : runs) {
    for (int64_t row = run.rows.begin; row < run.rows.end; ++row) {
      const std::span sums = run.outputs_in(output, row);
      std::ranges::transform(sums, run.outputs_in(products, row), sums.begin(), std::plus());
    }
  }
}

}  // namespace shoal::cpu
