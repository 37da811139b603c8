#include "layers/specs.h"

#include <algorithm>
#include <cmath>

namespace shoal {

LinearSpec fuse(const std::vector<LinearSpec>& parts) {
  LinearSpec fused;
  for (const LinearSpec& part : parts) {
    fused.weights.insert(fused.weights.end(), part.weights.begin(), part.weights.end());
    fused.biases.insert(fused.biases.end(), part.biases.begin(), part.biases.end());
    fused.biases.resize(fused.weights.size(), kNoBias);
  }
  if (std::ranges::all_of(fused.biases, [](TensorId bias) { return bias == kNoBias; })) fused.biases.clear();
  return fused;
}

Heads HeadsSpec::share_of(const Shard& shard) const {
  const Range mine = shard.units_of(queries());
  const int64_t group = query_count / kv_count;
  return {.query_count = mine.size(),
          .kv_count = shard.units_of(keys()).size(),
          .size = size,
          .group = group,
          .first_in_group = mine.begin % group,
          .score_scale = static_cast<float>(score_scale.value_or(1 / std::sqrt(size)))};
}

TableScope::TableScope(TensorTable& table, std::string prefix, Site site)
    : table_(table), prefix_(std::move(prefix)), site_(site) {}

TensorId TableScope::add(const std::string& name, Shape shape, TensorRole role,
                         std::vector<Partition> row_parts, Partition columns) const {
  table_.push_back({prefix_ + name, std::move(shape), role, site_, std::move(row_parts), columns});
  return static_cast<TensorId>(table_.size() - 1);
}

TensorId TableScope::floats(const std::string& name, const Shape& shape) const {
  return split_floats(name, shape, {Partition::whole(shape.front())});
}

TensorId TableScope::split_floats(const std::string& name, const Shape& shape,
                                  const std::vector<Partition>& parts) const {
  return add(name, shape, TensorRole::floats, parts, Partition::whole(element_count(shape) / shape.front()));
}

TensorId TableScope::embedding(const std::string& name, const Shape& shape) const {
  return add(name, shape, TensorRole::embedding, {Partition::vocabulary(element_count(shape) / shape.back())},
             Partition::whole(shape.back()));
}

NormSpec TableScope::rms_norm(const std::string& module, int64_t width, double epsilon,
                              float weight_offset) const {
  return {.epsilon = static_cast<float>(epsilon),
          .weight = add(module + ".weight", {width}, TensorRole::norm_weight, {Partition::whole(width)},
                        Partition::whole(1)),
          .weight_offset = weight_offset};
}

WideNormsSpec TableScope::wide_norms(const HeadsSpec& heads, double epsilon) const {
  const auto split_norm = [&](const char* module, const Partition& values) {
    const NormSpec norm = rms_norm(module, values.size, epsilon);
    table_[norm.weight].row_parts = {values};
    return norm;
  };
  return {split_norm("q_norm", heads.queries()), split_norm("k_norm", heads.keys())};
}

NormSpec TableScope::layer_norm(const std::string& module, int64_t width, double epsilon) const {
  NormSpec norm = rms_norm(module, width, epsilon);
  norm.kind = Normalization::layer;
  norm.bias = floats(module + ".bias", {width});
  return norm;
}

LinearSpec TableScope::linear(const std::string& module, const std::vector<Partition>& outputs,
                              const Partition& inputs, Bias bias) const {
  int64_t rows = 0;
  for (const Partition& part : outputs) rows += part.size;
  const TensorRole role = site_.kind == Site::layer ? TensorRole::decoder_matrix : TensorRole::matrix;
  LinearSpec spec = {.weights = {add(module + ".weight", {rows, inputs.size}, role, outputs, inputs)}};
  if (bias == Bias::with) {
    spec.biases = {add(module + ".bias", {rows}, TensorRole::floats, outputs, Partition::whole(1))};
  }
  return spec;
}

LinearSpec TableScope::whole_linear(const std::string& module, int64_t outputs, int64_t inputs,
                                    Bias bias) const {
  return split_outputs(module, {Partition::whole(outputs)}, inputs, bias);
}

LinearSpec TableScope::patch_embedding(const std::string& module, const Shape& shape, Bias bias) const {
  LinearSpec spec = whole_linear(module, shape.front(), element_count(shape) / shape.front(), bias);
  table_[spec.weights.front()].shape = shape;
  return spec;
}

LinearSpec TableScope::transposed_linear(const std::string& name, int64_t outputs, int64_t inputs) const {
  return {.weights = {floats(name, {inputs, outputs})}};
}

LinearSpec TableScope::router(const std::string& module, int64_t outputs, int64_t inputs, Bias bias) const {
  LinearSpec spec = whole_linear(module, outputs, inputs, bias);
  table_[spec.weights.front()].role = TensorRole::matrix;
  return spec;
}

MlpSpec TableScope::plain_mlp(const std::string& up, const std::string& down, int64_t inputs,
                              const Partition& width, int64_t outputs, Activation activation,
                              Bias bias) const {
  return {.width = width,
          .activation = activation,
          .is_gated = false,
          .up = split_outputs(up, {width}, inputs, bias),
          .down = split_inputs(down, outputs, width, bias)};
}

LinearSpec TableScope::split_outputs(const std::string& module, const std::vector<Partition>& outputs,
                                     int64_t inputs, Bias bias) const {
  return linear(module, outputs, Partition::whole(inputs), bias);
}

LinearSpec TableScope::gates_and_values(const std::string& module, const Partition& width,
                                        int64_t inputs) const {
  LinearSpec spec = split_outputs(module, {width, width}, inputs);
  table_[spec.weights.front()].reverses_parts = true;
  return spec;
}

LinearSpec TableScope::split_inputs(const std::string& module, int64_t outputs, const Partition& inputs,
                                    Bias bias) const {
  LinearSpec spec = linear(module, {Partition::whole(outputs)}, inputs, bias);
  spec.splits_inputs = inputs.unit > 0;
  return spec;
}

}  // namespace shoal
