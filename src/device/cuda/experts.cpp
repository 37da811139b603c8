#include "device/cuda/experts.h"

#include <algorithm>
#include <utility>

#include "device/cuda/linear.h"

namespace shoal::cuda {
namespace {

std::vector<WeightPart> parts_of(const CudaWeight& weight) {
  std::vector<WeightPart> parts;
  for (const TiledMatrix& tiled : weight.tiled()) parts.push_back({.tiled = tiled});
  for (const DenseRows& rows : weight.dense()) {
    parts.push_back({.dense = rows.values, .first_output = rows.first_output});
  }
  return parts;
}

bool suits_tensor_cores(const WeightPart& part, int64_t inputs) {
  if (!part.is_tiled()) return part.dense.dtype == DType::bf16 && is_packable(part.dense);
  return part.tiled.width() == inputs && (part.tiled.can_be_fused() || part.tiled.form == ScaleForm::nested);
}

intptr_t address_of(const WeightPart& part) {
  return reinterpret_cast<intptr_t>(part.is_tiled() ? part.tiled.codes : part.dense.data);
}

template <typename T>
Memory upload_table(const std::vector<T>& table, Staging& staging) {
  Memory memory = allocate_on_gpu(std::ssize(table) * int64_t{sizeof(T)});
  staging.upload(std::as_bytes(std::span(table)), memory.data());
  return memory;
}

}  // namespace

// A longer run costs more however few rows it has, and each further run reads its expert again.
int run_rows_of(const Queue& queue, const Routes& routes) {
  if (queue.is_reproducible) return kExpertRunRows[1];
  const int64_t usual_most = std::min(routes.tokens, 2 * routes.choices() / routes.expert_count);
  return *std::lower_bound(kExpertRunRows.begin(), kExpertRunRows.end() - 1, usual_most);
}

CudaExpertStack::CudaExpertStack(std::vector<ExpertMatrix> matrices, Staging& staging)
    : ExpertStack(std::move(matrices)) {
  std::vector<ExpertEntry> entries;
  std::vector<WeightPart> all_parts;
  for (const auto& [weight, bias, input_order] : this->matrices()) {
    const std::vector<WeightPart> parts = parts_of(static_cast<const CudaWeight&>(*weight));
    ExpertEntry& entry = entries.emplace_back(
        ExpertEntry{bias, input_order, nullptr, static_cast<int>(parts.size()), kNoKind});
    if (parts.size() == 1) find_kind(parts.front(), weight->inputs(), entry);
    has_kindless_ = has_kindless_ || entry.kind == kNoKind;
    max_parts_ = std::max(max_parts_, std::ssize(parts));
    for (const WeightPart& part : parts) {
      max_part_rows_ = std::max({max_part_rows_, part.dense.rows, int64_t{part.tiled.tiles} * kTileRows});
      all_parts.push_back(part);
    }
  }
  parts_ = upload_table(all_parts, staging);
  const auto* next = parts_.data<WeightPart>();
  for (ExpertEntry& entry : entries) entry.parts = std::exchange(next, next + entry.part_count);
  entries_ = upload_table(entries, staging);
}

void CudaExpertStack::find_kind(const WeightPart& only_part, int64_t inputs, ExpertEntry& entry) {
  if (!suits_tensor_cores(only_part, inputs)) return;
  const auto offset_from = [&](const WeightPart& first) { return address_of(only_part) - address_of(first); };
  auto kind = std::ranges::find_if(kinds_, [&](const WeightPart& first) {
    return first.is_tiled() ? first.tiled.moved(offset_from(first)) == only_part.tiled
                            : !only_part.is_tiled();
  });
  if (kind == kinds_.end()) kind = kinds_.insert(kind, only_part);
  entry.kind = static_cast<int>(kind - kinds_.begin());
  entry.offset = offset_from(*kind);
}

void CudaExpertStack::multiply(const Queue& queue, const ExpertProjection& projection, const Routes& routes,
                               Tensor input, Tensor output) const {
  const int run_rows = run_rows_of(queue, routes);
  ExpertMatmul matmul = {.experts = entries_.data<ExpertEntry>(),
                         .runs = routes.runs,
                         .max_runs = routes.max_runs(run_rows),
                         .run_rows = run_rows,
                         .input_rows = projection.reads_tokens ? routes.row_tokens : nullptr,
                         .input = input,
                         .output = projection.reordered};
  if (!projection.reordered.empty()) {
    reorder_expert_inputs(queue, matmul);
    matmul.input_rows = nullptr;
    matmul.input = projection.reordered;
  }
  matmul.output = output;

  const bool takes_kinds = !kinds_.empty() && input.dtype == DType::bf16 && is_packable(matmul.input) &&
                           queue.takes(FastPath::multiply_experts);
  const auto has_pairs = [](const WeightPart& part) {
    return !part.is_tiled() || part.tiled.has_paired_tiles;
  };
  const std::optional<Gate> fusable = fusable_gate(projection.gating);
  // Whether all of a rank's experts allow it depends on the layout, which --reproducible must not see.
  const bool fuses_gate = fusable && takes_kinds && !has_kindless_ && !queue.is_reproducible &&
                          std::ranges::all_of(kinds_, has_pairs) && queue.takes(FastPath::fused_gate);
  for (int kind = 0; takes_kinds && kind < std::ssize(kinds_); ++kind) {
    multiply_experts(queue, matmul, kind, kinds_[kind], fuses_gate ? *fusable : Gate());
  }
  if (!takes_kinds || has_kindless_) plain_experts(queue, matmul, !takes_kinds, max_parts_, max_part_rows_);
  if (projection.gating && !fuses_gate) gate_halves(queue, *projection.gating, output);
}

}  // namespace shoal::cuda
