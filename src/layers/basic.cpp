#include "layers/basic.h"

#include <algorithm>
#include <iterator>

#include "device/exact_sum.h"

namespace shoal {

Linear::Linear(const LinearSpec& spec, Loader& loader)
    : weight_(loader.matrix(spec.weights)),
      is_reduced_(spec.splits_inputs && loader.shard_of(spec.weights.front()).count > 1),
      segment_(spec.splits_inputs && loader.device().is_reproducible()
                   ? loader.spec(spec.weights.front()).columns.segment_size()
                   : 0) {
  // A bias on partial sums must be added once, not by every rank.
  if (spec.biases.empty() || (is_reduced_ && loader.shard().index != 0)) return;
  std::vector<float> biases;
  for (size_t part = 0; part < spec.weights.size(); ++part) {
    if (spec.biases[part] == kNoBias) {
      biases.resize(biases.size() + slice_of(loader.spec(spec.weights[part]), loader.shard()).row_count());
    } else {
      std::ranges::copy(loader.read_floats(spec.biases[part]), std::back_inserter(biases));
    }
  }
  bias_ = loader.upload(biases);
}

void Linear::apply(Runtime& runtime, Tensor input, Tensor output) const {
  if (segment_ > 0) {
    apply_exactly(runtime, input, output);
    return;
  }
  runtime.device.linear(*weight_, bias_.data<float>(), input, output);
  if (is_reduced_) runtime.tensor_group.all_reduce(output);
}

void Linear::apply_exactly(Runtime& runtime, Tensor input, Tensor output) const {
  for (int64_t pass = 0; pass < ceil_div(input.rows, kExactRows); ++pass) {
    const Range rows = nth_run(pass, kExactRows, input.rows);
    Workspace::Frame frame(runtime.workspace);
    const Tensor sums = frame.tensor(rows.size(), output.cols, DType::f64);
    runtime.device.linear_exactly(*weight_, bias_.data<float>(), segment_, input.row_range(rows), sums);
    if (is_reduced_) runtime.tensor_group.all_reduce(sums);
    runtime.device.round_sums(sums, output.row_range(rows));
  }
}

Norm::Norm(const NormSpec& spec, Loader& loader)
    : weight_(loader.floats(spec.weight, spec.weight_offset)),
      bias_(spec.bias ? loader.floats(*spec.bias) : Memory()),
      norm_{spec.kind, loader.spec(spec.weight).shape.front(), spec.epsilon, weight_.data<float>(),
            bias_.data<float>()} {}

std::optional<Norm> Norm::load_if(const std::optional<NormSpec>& spec, Loader& loader) {
  if (!spec) return std::nullopt;
  return Norm(*spec, loader);
}

Mlp::Mlp(const MlpSpec& spec, Loader& loader)
    : up_(spec.up, loader),
      down_(spec.down, loader),
      activation_(spec.activation),
      is_gated_(spec.is_gated) {}

void Mlp::apply(Runtime& runtime, Tensor input, Tensor output) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor projected = frame.activations(input.rows, up_.outputs());
  const Tensor inner = projected.column_range({0, is_gated_ ? projected.cols / 2 : projected.cols});
  if (is_gated_) {
    up_.apply_gated(runtime, activation_, input, projected);
  } else {
    up_.apply(runtime, input, projected);
    runtime.device.activate(activation_, inner);
  }
  down_.apply(runtime, inner, output);
}

Rotary::Rotary(const RotarySpec& spec, Loader& loader)
    : pairs_(std::ssize(spec.frequencies)),
      amplitude_(spec.amplitude),
      frequencies_(loader.upload(spec.frequencies)),
      axes_(loader.upload(spec.axes.empty() ? std::vector<int32_t>(pairs_) : spec.axes)) {}

Tensor Rotary::angles(Runtime& runtime, Workspace::Frame& frame, const RotaryPosition* positions,
                      int64_t rows) const {
  const Tensor made = frame.floats(rows, 2 * pairs_);
  runtime.device.rotary_angles({frequencies_.data<float>(), axes_.data<int32_t>(), amplitude_}, positions,
                               made);
  return made;
}

Embedding::Embedding(const DecoderSpec& spec, Loader& loader) : scale_(spec.embedding_scale) {
  int64_t first_id = 0;
  for (const TensorId id : spec.embeddings) {
    const Partition& rows = loader.spec(id).row_parts.front();
    tables_.push_back({loader.matrix({id}), first_id + loader.shard().share_of(rows).begin});
    first_id += rows.size;
  }
}

void Embedding::apply(Runtime& runtime, const int32_t* ids, Tensor output) const {
  runtime.device.zero(output);
  for (const Table& table : tables_) {
    runtime.device.add_embeddings(*table.rows, table.first_id, ids, scale_, output);
  }
  runtime.tensor_group.all_reduce(output);
}

}  // namespace shoal
