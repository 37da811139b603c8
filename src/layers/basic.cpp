#include "layers/basic.h"

namespace shoal {

Norm::Norm(const NormSpec& spec, Loader& loader)
    : weight_(loader.floats(spec.weight, spec.weight_offset, spec.weight_scale)),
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
      long_frequencies_(spec.long_frequencies.empty() ? Memory() : loader.upload(spec.long_frequencies)),
      axes_(loader.upload(spec.axes.empty() ? std::vector<int32_t>(pairs_) : spec.axes)) {}

Tensor Rotary::angles(Runtime& runtime, Workspace::Frame& frame, const RotaryPosition* positions,
                      int64_t rows) const {
  const Tensor made = frame.floats(rows, 2 * pairs_);
  runtime.device.rotary_angles(
      {frequencies_.data<float>(), axes_.data<int32_t>(), amplitude_, long_frequencies_.data<float>()},
      positions, made);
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
