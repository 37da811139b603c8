#include "device/cpu/lora.h"

#include <vector>

#include "device/cpu/linear.h"

namespace shoal::cpu {
namespace {

// Neighbouring rows that take one adapter, with one part's factors.
struct LoraRun {
  Tensor own_columns(Tensor inner) const {
    return inner.row_range(rows).column_range(Range{0, factors->rank()}.shifted(first_inner));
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

// Calls work(run, share, shares), with as many shares of each run as keep the threads busy.
template <typename Work>
void share_out(const Context& context, const std::vector<LoraRun>& runs, int64_t products, const Work& work) {
  if (runs.empty()) return;
  constexpr int64_t kLeastSharedProducts = 1 << 16;  // fewer take less time than waking the threads
  if (products < kLeastSharedProducts) {
    for (const LoraRun& run : runs) work(run, 0, 1);
    return;
  }
  const int64_t shares =
      std::ssize(runs) % context.threads == 0 ? 1 : ceil_div(int64_t{2} * context.threads, std::ssize(runs));
  context.for_each(std::ssize(runs) * shares, products,
                   [&](int64_t task) { work(runs[task / shares], task % shares, shares); });
}

}  // namespace

void lora_shrink(Context& context, const LoraTable& table, const RowAdapters& adapters, int64_t segment,
                 Tensor input, Tensor inner) {
  const std::vector<LoraRun> runs = lora_runs(table, adapters, input.rows);
  if (segment > 0) {
    for (const LoraRun& run : runs) {
      const CpuWeight a({run.factors->rank(), input.cols, {as_piece(run.factors->a)}});
      linear(context, a, nullptr, segment, input.row_range(run.rows), run.own_columns(inner));
    }
    return;
  }
  constexpr int64_t kLotRows = 4;  // of the kernel's tile
  const int64_t products = input.rows * input.cols * table.inner_width();
  share_out(context, runs, products, [&](const LoraRun& run, int64_t share, int64_t shares) {
    const MatrixPiece a = as_piece(run.factors->a);
    const Range lots = deal(ceil_div(a.rows, kLotRows), shares, share);
    if (lots.empty()) return;
    context.kernels.narrow_dense.multiply(
        {.piece = &a, .input = input.row_range(run.rows), .output = run.own_columns(inner)},
        {lots.begin * kLotRows, std::min(lots.end * kLotRows, a.rows)});
  });
}

void lora_expand(const Context& context, const LoraTable& table, const RowAdapters& adapters, Tensor inner,
                 Tensor output) {
  const int64_t products = output.rows * output.cols * table.max_rank;
  share_out(context, lora_runs(table, adapters, output.rows), products,
            [&](const LoraRun& run, int64_t share, int64_t shares) {
              const auto& [a, b, outputs] = *run.factors;
              const Range tiles = deal(ceil_div(outputs.size(), kLoraTileOutputs), shares, share);
              if (tiles.empty()) return;
              const Range own = {tiles.begin * kLoraTileOutputs,
                                 std::min(tiles.end * kLoraTileOutputs, outputs.size())};
              context.kernels.add_lora(b.row_range({tiles.begin * a.rows, tiles.end * a.rows}),
                                       run.own_columns(inner),
                                       output.row_range(run.rows).column_range(own.shifted(outputs.begin)));
            });
}

}  // namespace shoal::cpu
