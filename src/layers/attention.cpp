#include "layers/attention.h"

namespace shoal {

CachedAttention::CachedAttention(const AttentionSpec& spec, const RowModules& modules, Loader& loader,
                                 int64_t pages)
    : heads_(spec.heads.share_of(loader.shard())),
      query_key_value_(modules.query_key_value(spec.query_key_value, loader)),
      query_norm_(Norm::load_if(spec.query_norm, loader)),
      key_norm_(Norm::load_if(spec.key_norm, loader)),
      wide_norms_(WideNorms::load_if(spec.wide_norms, loader)),
      window_(spec.window),
      page_bytes_(kPageTokens * 2 * heads_.kv_count * heads_.size * size_of(loader.device().cache_dtype())),
      pages_(loader.allocate(pages * page_bytes_)) {
  if (spec.gated_query) gated_query_.emplace(*spec.gated_query, loader);
  if (!spec.sinks) return;
  sinks_ = loader.floats(*spec.sinks);
  heads_.sinks = sinks_.data<float>();
}

void CachedAttention::apply(Runtime& runtime, const DeviceStep& step, Tensor angles, Tensor input,
                            Tensor output) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor fused = frame.activations(input.rows, query_key_value_->outputs());
  query_key_value_->apply(runtime, step.types, input, fused);
  if (!gated_query_ || !query_norm_) {
    const QueryKeyValue projected = QueryKeyValue::split(heads_, fused);
    if (query_norm_) query_norm_->apply(runtime, projected.queries, projected.queries);
    if (wide_norms_) wide_norms_->apply(runtime, projected);
    attend(runtime, step, angles, projected, output);
    return;
  }

  // Seen as a row for each head, queries and gates are runs of columns. The norm moves the queries out.
  const int64_t size = heads_.size;
  const Tensor both = frame.activations(input.rows, gated_query_->outputs());
  gated_query_->apply(runtime, input, both);
  const Tensor queries = frame.activations(input.rows, outputs());
  query_norm_->apply(runtime, both.in_rows_of(2 * size).column_range({0, size}), queries.in_rows_of(size));
  attend(runtime, step, angles,
         {queries, fused.column_range({0, fused.cols / 2}), fused.column_range({fused.cols / 2, fused.cols})},
         output);
  runtime.device.gate({Activation::sigmoid}, both.in_rows_of(2 * size).column_range({size, 2 * size}),
                      output.in_rows_of(size));
}

void CachedAttention::attend(Runtime& runtime, const DeviceStep& step, Tensor angles,
                             const QueryKeyValue& projected, Tensor output) const {
  Device& device = runtime.device;
  if (key_norm_) key_norm_->apply(runtime, projected.keys, projected.keys);
  device.cache_and_attend(heads_, window_, step.batch, {pages_.data(), device.cache_dtype()},
                          {projected, angles, step.cache_slots}, output);
}

}  // namespace shoal
