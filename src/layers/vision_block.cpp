#include "layers/vision_block.h"

namespace shoal {

VisionBlock::VisionBlock(const VisionBlockSpec& spec, Loader& loader)
    : attention_norm_(spec.attention_norm, loader),
      heads_(spec.heads.share_of(loader.shard())),
      query_key_value_(spec.query_key_value, loader),
      output_(spec.output, loader),
      mlp_norm_(spec.mlp_norm, loader),
      mlp_(spec.mlp, loader) {}

std::vector<Partition> VisionBlock::scratch(const VisionBlockSpec& spec, int64_t width) {
  std::vector<Partition> widths = Mlp::scratch(spec.mlp);
  widths.insert(widths.end(), {Partition::whole(width), Partition::whole(width), spec.heads.queries(),
                               spec.heads.queries(), spec.heads.keys(), spec.heads.keys()});
  return widths;
}

void VisionBlock::apply(Runtime& runtime, Tensor hidden) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor normed = frame.activations(hidden.rows, hidden.cols);
  const Tensor update = frame.floats(hidden.rows, hidden.cols);
  attention_norm_.apply(runtime, hidden, normed);
  attend(runtime, normed, update);
  mlp_norm_.apply_to_sum(runtime, update, hidden, normed);
  mlp_.apply(runtime, normed, update);
  runtime.device.add(update, hidden);
}

void VisionBlock::attend(Runtime& runtime, Tensor input, Tensor output) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor fused = frame.activations(input.rows, query_key_value_.outputs());
  query_key_value_.apply(runtime, input, fused);
  const auto [queries, keys, values] = QueryKeyValue::split(heads_, fused);
  const Tensor attended = frame.activations(input.rows, queries.cols);
  runtime.device.attend(heads_, /*groups=*/1, queries, keys, values, attended);
  output_.apply(runtime, attended, output);
}

}  // namespace shoal
