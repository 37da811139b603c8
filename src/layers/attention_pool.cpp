#include "layers/attention_pool.h"

#include "layers/patch_merger.h"

namespace shoal {

AttentionPool::AttentionPool(const AttentionPoolSpec& spec, Loader& loader)
    : heads_(spec.heads.share_of(loader.shard_of(spec.output.weights.front()))),
      query_(spec.query, loader),
      key_value_(spec.key_value, loader),
      output_(spec.output, loader) {}

void AttentionPool::apply(Runtime& runtime, Tensor patches, Tensor features) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor means = mean_of_runs(runtime, frame, patches, patches.rows / features.rows);
  const Tensor queries = frame.activations(features.rows, query_.outputs());
  const Tensor both = frame.activations(patches.rows, key_value_.outputs());
  const Tensor attended = frame.activations(queries.rows, queries.cols);
  query_.apply(runtime, means, queries);
  key_value_.apply(runtime, patches, both);
  runtime.device.attend(heads_, /*groups=*/features.rows, queries, both.column_range({0, both.cols / 2}),
                        both.column_range({both.cols / 2, both.cols}), attended);
  output_.apply(runtime, attended, features);
}

}  // namespace shoal
