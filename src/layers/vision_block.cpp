#include "layers/vision_block.h"

namespace shoal {

VisionBlock::VisionBlock(const VisionBlockSpec& spec, Loader& loader)
    : attention_norm_(spec.attention_norm, loader),
      heads_(spec.heads.share_of(loader.shard_of(spec.output.weights.front()))),
      query_key_value_(spec.query_key_value, loader),
      wide_norms_(WideNorms::load_if(spec.wide_norms, loader)),
      output_(spec.output, loader),
      mlp_norm_(spec.mlp_norm, loader),
      mlp_(spec.mlp, loader),
      norms_outputs_(spec.norms_outputs),
      attention_scale_(spec.attention_scale ? loader.floats(*spec.attention_scale) : Memory()),
      mlp_scale_(spec.mlp_scale ? loader.floats(*spec.mlp_scale) : Memory()) {}

void VisionBlock::apply(Runtime& runtime, Tensor hidden, const std::vector<EqualGroups>& groups,
                        Tensor angles) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor input = norms_outputs_ ? hidden : frame.activations(hidden.rows, hidden.cols);
  const Tensor update =
      frame.tensor(hidden.rows, hidden.cols, output_.is_reduced() ? runtime.reduced_dtype() : DType::f32);
  if (!norms_outputs_) attention_norm_.apply(runtime, hidden, input);
  attend(runtime, groups, angles, input, update);
  end_branch(runtime, attention_norm_, attention_scale_, update);

  if (norms_outputs_) {
    runtime.device.add(update, hidden);
  } else {
    mlp_norm_.apply_to_sum(runtime, update, hidden, input);
  }
  // The MLP's activations would be the largest by far, and would not stay cached.
  for (int64_t pass = 0; pass < ceil_div(hidden.rows, runtime.encoder_pass_rows()); ++pass) {
    const Range rows = nth_run(pass, runtime.encoder_pass_rows(), hidden.rows);
    mlp_.apply(runtime, input.row_range(rows), update.row_range(rows));
  }
  end_branch(runtime, mlp_norm_, mlp_scale_, update);
  runtime.device.add(update, hidden);
}

void VisionBlock::end_branch(Runtime& runtime, const Norm& norm, const Memory& scale, Tensor update) const {
  if (norms_outputs_) norm.apply(runtime, update, update);
  if (scale.size() > 0) runtime.device.scale_columns(scale.data<float>(), update);
}

void VisionBlock::attend(Runtime& runtime, const std::vector<EqualGroups>& groups, Tensor angles,
                         Tensor input, Tensor output) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor fused = frame.activations(input.rows, query_key_value_.outputs());
  query_key_value_.apply(runtime, input, fused);
  const auto [queries, keys, values] = QueryKeyValue::split(heads_, fused);
  if (wide_norms_) wide_norms_->apply(runtime, {queries, keys, values});
  if (!angles.empty()) {
    runtime.device.rotate(angles, Pairing::halves, fused.column_range({0, queries.cols + keys.cols}));
  }
  const Tensor attended = frame.activations(input.rows, queries.cols);
  for (const auto& [rows, count] : groups) {
    runtime.device.attend(heads_, count, queries.row_range(rows), keys.row_range(rows),
                          values.row_range(rows), attended.row_range(rows));
  }
  output_.apply(runtime, attended, output);
}

}  // namespace shoal
