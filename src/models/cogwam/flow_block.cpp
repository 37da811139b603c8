#include "models/cogwam/flow_block.h"

namespace shoal::cogwam {
namespace {

// The rows of a modulation, for the attention and again for the MLP.
constexpr int64_t kShift = 0;
constexpr int64_t kScale = 1;
constexpr int64_t kGate = 2;
constexpr int64_t kPerBranch = 3;

Tensor keys_in(const Tensor& both) { return both.column_range({0, both.cols / 2}); }

Memory load_modulation(const FlowBlockSpec& spec, Loader& loader) {
  std::vector<float> values = loader.read_floats(spec.modulation);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (i / spec.width % kPerBranch == kScale) values[i] += 1.0F;
  }
  return loader.upload(values);
}

}  // namespace

FlowBlock::WideAttention::WideAttention(const WideAttentionSpec& spec, Loader& loader)
    : query(spec.query, loader),
      key_value(spec.key_value, loader),
      output(spec.output, loader),
      query_norm(spec.norms.query, loader),
      key_norm(spec.norms.key, loader) {}

FlowBlock::FlowBlock(const FlowBlockSpec& spec, Loader& loader)
    : heads_(spec.heads.share_of(loader.shard())),
      epsilon_(spec.epsilon),
      modulation_(load_modulation(spec, loader)),
      self_(spec.self_attention, loader),
      cross_norm_(spec.cross_norm, loader),
      cross_(spec.cross_attention, loader),
      mlp_(spec.mlp, loader),
      context_(loader, spec.context_rows, cross_.key_value.outputs()) {}

void FlowBlock::attend(Runtime& runtime, const WideAttention& attention, Tensor queries, Tensor keys_values,
                       Tensor output) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor attended = frame.activations(queries.rows, queries.cols);
  runtime.device.attend(heads_, /*groups=*/1, queries, keys_in(keys_values),
                        keys_values.column_range({keys_values.cols / 2, keys_values.cols}), attended);
  attention.output.apply(runtime, attended, output);
}

void FlowBlock::read_context(Runtime& runtime, Tensor context) const {
  cross_.key_value.apply(runtime, context, context_.tensor);
  WideNorm::apply(runtime, {{cross_.key_norm, keys_in(context_.tensor)}});
}

void FlowBlock::apply(Runtime& runtime, const Pass& pass, Tensor hidden) const {
  Device& device = runtime.device;
  Workspace::Frame frame(runtime.workspace);
  const Tensor modulation = frame.floats(FlowBlockSpec::kModulationRows, hidden.cols);
  device.copy(modulation_.data(), modulation_.size(), modulation.data);
  device.add(pass.modulation, modulation);
  const auto modulated_norm = [&](int64_t first_row) {
    return Normalization{Normalization::layer, hidden.cols, epsilon_, modulation.row(first_row + kScale),
                         modulation.row(first_row + kShift)};
  };
  const Tensor normed = frame.activations(hidden.rows, hidden.cols);
  const Tensor update = frame.floats(hidden.rows, hidden.cols);
  const Tensor queries = frame.activations(hidden.rows, self_.query.outputs());

  const Tensor own = pass.keys_values.row_range({pass.keys_values.rows - hidden.rows, pass.keys_values.rows});
  device.normalize(modulated_norm(0), hidden, normed);
  self_.query.apply(runtime, normed, queries);
  self_.key_value.apply(runtime, normed, own);
  WideNorm::apply(runtime, {{self_.query_norm, queries}, {self_.key_norm, keys_in(own)}});
  device.rotate(pass.angles, Pairing::neighbours, keys_in(own));
  if (pass.wants_only_keys) return;
  device.rotate(pass.angles, Pairing::neighbours, queries);
  attend(runtime, self_, queries, pass.keys_values, update);
  device.scale_columns(modulation.row(kGate), update);

  cross_norm_.apply_to_sum(runtime, update, hidden, normed);
  cross_.query.apply(runtime, normed, queries);
  WideNorm::apply(runtime, {{cross_.query_norm, queries}});
  attend(runtime, cross_, queries, context_.tensor, update);

  device.add_and_normalize(update, hidden, modulated_norm(kPerBranch), normed);
  mlp_.apply(runtime, normed, update);
  device.scale_columns(modulation.row(kPerBranch + kGate), update);
  device.add(update, hidden);
}

}  // namespace shoal::cogwam
