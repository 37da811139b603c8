#include "layers/vision_block.h"

namespace shoal {

VisionBlock::VisionBlock(const VisionBlockSpec& spec, Loader& loader)
    : attention_norm_(spec.attention_norm, loader),
      heads_(spec.heads.share_of(loader.shard_of(spec.output.weights.front()))),
      query_key_value_(spec.query_key_value, loader),
      output_(spec.output, loader),
      mlp_norm_(spec.mlp_norm, loader),
      mlp_(spec.mlp, loader),
      norms_outputs_(spec.norms_outputs),
      attention_scale_(spec.attention_scale ? loader.floats(*spec.attention_scale) : Memory()),
      mlp_scale_(spec.mlp_scale ? loader.floats(*spec.mlp_scale) : Memory()) {}

void VisionBlock::apply(Runtime& runtime, Tensor hidden, Tensor angles, int64_t crops) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor input = norms_outputs_ ? hidden : frame.activations(hidden.rows, hidden.cols);
  const Tensor update =
      frame.tensor(hidden.rows, hidden.cols, output_.is_reduced() ? runtime.reduced_dtype() : DType::f32);
  if (!norms_outputs_) attention_norm_.apply(runtime, hidden, input);
  attend(runtime, angles, crops, input, update);
  end_branch(runtime, attention_norm_, attention_scale_, update);

  if (norms_outputs_) {
    runtime.device.add(update, hidden);
  } else {
    mlp_norm_.apply_to_sum(runtime, update, hidden, input);
  }
  mlp_.apply(runtime, input, update);
  end_branch(runtime, mlp_norm_, mlp_scale_, update);
  runtime.device.add(update, hidden);
}

void VisionBlock::end_branch(Runtime& runtime, const Norm& norm, const Memory& scale, Tensor update) const {
  if (norms_outputs_) norm.apply(runtime, update, update);
  if (scale.size() > 0) runtime.device.scale_columns(scale.data<float>(), update);
}

void VisionBlock::attend(Runtime& runtime, Tensor angles, int64_t crops, Tensor input, Tensor output) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor fused = frame.activations(input.rows, query_key_value_.outputs());
  query_key_value_.apply(runtime, input, fused);
  const auto [queries, keys, values] = QueryKeyValue::split(heads_, fused);
  if (!angles.empty()) {
    runtime.device.rotate(angles, Pairing::halves, fused.column_range({0, queries.cols + keys.cols}));
  }
  const Tensor attended = frame.activations(input.rows, queries.cols);
  runtime.device.attend(heads_, /*groups=*/crops, queries, keys, values, attended);
  output_.apply(runtime, attended, output);
}

}  // namespace shoal
