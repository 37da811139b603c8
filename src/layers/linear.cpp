#include "layers/linear.h"

#include <algorithm>
#include <iterator>

#include "device/exact_sum.h"

namespace shoal {

std::vector<float> read_biases(const LinearSpec& spec, Loader& loader) {
  std::vector<float> biases;
  for (size_t part = 0; part < spec.weights.size(); ++part) {
    if (spec.biases[part] == kNoBias) {
      biases.resize(biases.size() + slice_of(loader.spec(spec.weights[part]), loader.shard()).row_count());
    } else {
      std::ranges::copy(loader.read_floats(spec.biases[part]), std::back_inserter(biases));
    }
  }
  return biases;
}

Linear::Linear(const LinearSpec& spec, Loader& loader)
    : lora_(loader.lora(spec.weights)),
      is_reduced_(spec.splits_inputs && loader.shard_of(spec.weights.front()).count > 1),
      segment_(spec.splits_inputs && loader.device().is_reproducible()
                   ? loader.spec(spec.weights.front()).columns.segment_size()
                   : 0) {
  load_parts(spec.weights, loader);
  if (const TensorId id = spec.weights.front(); is_reduced_ && loader.storage(id).is_reordered()) {
    gathered_inputs_ = loader.spec(id).columns.size;
    own_inputs_ = slice_of(loader.spec(id), loader.shard()).columns;
  }
  // A bias on partial sums must be added once, not by every rank.
  if (!spec.biases.empty() && (!is_reduced_ || loader.shard().index == 0)) {
    bias_ = loader.upload(read_biases(spec, loader));
  }
}

void Linear::load_parts(const std::vector<TensorId>& ids, Loader& loader) {
  for (auto first = ids.begin(); first != ids.end();) {
    const std::vector<int32_t> order = loader.input_order(*first);
    const auto end =
        std::find_if(first + 1, ids.end(), [&](TensorId id) { return loader.input_order(id) != order; });
    const std::shared_ptr<const Weight> weight = loader.matrix({first, end});
    parts_.push_back({weight, order.empty() ? Memory() : loader.upload(order),
                      Range{0, weight->outputs()}.shifted(parts_.empty() ? 0 : outputs())});
    first = end;
  }
}

const LoraTable* Linear::lora_for(const Runtime& runtime) const {
  return lora_ && !runtime.adapters.is_none() ? &lora_->table : nullptr;
}

const float* Linear::bias_of(const Part& part) const {
  return bias_.size() > 0 ? bias_.data<float>() + part.outputs.begin : nullptr;
}

// Shards are uneven, so this adds up rows that are zero outside a rank's own inputs, which is exact.
Tensor Linear::all_inputs(Runtime& runtime, Workspace::Frame& frame, Tensor input) const {
  if (gathered_inputs_ == 0) return input;
  const Tensor all = frame.tensor(input.rows, gathered_inputs_, input.dtype);
  runtime.device.zero(all);
  runtime.device.add(input, all.column_range(own_inputs_));
  runtime.tensor_group.all_reduce(all);
  return all;
}

Tensor Linear::inputs_of(const Part& part, Runtime& runtime, Workspace::Frame& frame, Tensor all) {
  if (part.input_order.size() == 0) return all.column_range({0, part.weight->inputs()});
  const Tensor ordered = frame.tensor(all.rows, part.weight->inputs(), all.dtype);
  runtime.device.gather_columns(all, part.input_order.data<int32_t>(), ordered);
  return ordered;
}

void Linear::apply(Runtime& runtime, Tensor input, Tensor output, const MoreTerms& more_terms) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor all = all_inputs(runtime, frame, input);
  if (segment_ > 0) {
    apply_exactly(runtime, input, inputs_of(parts_.front(), runtime, frame, all), output, more_terms);
    return;
  }
  std::optional<LoraUse> lora;
  if (const LoraTable* table = lora_for(runtime); table != nullptr && !input.empty()) {
    lora.emplace(LoraUse{*table, runtime.adapters, frame.floats(input.rows, table->inner_width())});
  }
  if (const Part& first = parts_.front(); lora && parts_.size() == 1 && first.input_order.size() == 0) {
    runtime.device.adapted_linear(*first.weight, bias_of(first), *lora, input, output);
  } else {
    for (const Part& part : parts_) {
      Workspace::Frame of_part(runtime.workspace);
      runtime.device.linear(*part.weight, bias_of(part), inputs_of(part, runtime, of_part, all),
                            output.column_range(part.outputs));
    }
    if (lora) runtime.device.add_lora(*lora, input, output);
  }
  if (more_terms) more_terms({0, output.rows}, output);
  if (is_reduced_) runtime.tensor_group.all_reduce(output);
}

void Linear::apply_gated(Runtime& runtime, Activation activation, Tensor input, Tensor output) const {
  if (parts_.size() > 1 || lora_for(runtime) != nullptr) {
    apply(runtime, input, output);
    runtime.device.gate_halves({activation}, output);
    return;
  }
  Workspace::Frame frame(runtime.workspace);
  const Part& part = parts_.front();
  runtime.device.gated_linear(*part.weight, bias_of(part), activation, inputs_of(part, runtime, frame, input),
                              output);
}

// B of a rank's partial A x would be rounded differently on each layout. So A x rides along in the
// all-reduce, and every rank applies B to the total.
void Linear::apply_exactly(Runtime& runtime, Tensor input, Tensor ordered, Tensor output,
                           const MoreTerms& more_terms) const {
  Device& device = runtime.device;
  const LoraTable* lora = lora_for(runtime);
  const Range of_lora = Range{0, lora != nullptr ? lora->inner_width() : 0}.shifted(output.cols);
  for (int64_t pass = 0; pass < ceil_div(input.rows, kExactRows); ++pass) {
    const Range rows = nth_run(pass, kExactRows, input.rows);
    const RowAdapters adapters = runtime.adapters.from(rows.begin);
    Workspace::Frame frame(runtime.workspace);
    const Tensor all_sums = frame.tensor(rows.size(), of_lora.end, DType::f64);
    const Tensor sums = all_sums.column_range({0, output.cols});
    device.linear_exactly(*parts_.front().weight, bias_.data<float>(), segment_, ordered.row_range(rows),
                          sums);
    if (lora != nullptr) {
      device.lora_shrink(*lora, adapters, segment_, input.row_range(rows), all_sums.column_range(of_lora));
    }
    if (more_terms) more_terms(rows, sums);
    if (is_reduced_) runtime.tensor_group.all_reduce(all_sums);
    device.round_sums(sums, output.row_range(rows));
    if (lora == nullptr) continue;
    const Tensor inner = frame.floats(rows.size(), of_lora.size());
    device.round_sums(all_sums.column_range(of_lora), inner);
    device.lora_expand(*lora, adapters, inner, output.row_range(rows));
  }
}

}  // namespace shoal
