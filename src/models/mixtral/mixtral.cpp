#include "models/mixtral/mixtral.h"

#include "models/shared/standard_decoder.h"
#include "models/shared/standard_experts.h"

namespace shoal {
namespace {

std::unique_ptr<Model> describe_mixtral(const ModelSource& source) {
  const JsonObject& config = source.config;
  RoutedExperts routed =
      RoutedExperts::of(config, config.has("num_experts") ? "num_experts" : "num_local_experts",
                        "intermediate_size", /*usual_top_k=*/2);
  routed.modules = {"w1", "w3", "w2"};
  const int64_t window = config.has("sliding_window") ? config.count("sliding_window") : 0;
  const auto feed_forward = [&](const TableScope& layer) {
    const bool is_renamed = source.stores(layer.full_name("mlp.gate.weight")).value_or(false);
    return standard_experts(layer.inside(is_renamed ? "mlp." : "block_sparse_moe."), routed);
  };
  return text_model(describe_text_decoder(source, {.kv_heads = 8,
                                                   .rope = {.max_positions = 131072, .theta = 1e6},
                                                   .epsilon = 1e-5,
                                                   .window = [=](int64_t /*layer*/) { return window; },
                                                   .feed_forward = feed_forward}));
}

}  // namespace

Family mixtral_family() { return {.model_types = {"mixtral"}, .describe = describe_mixtral}; }

}  // namespace shoal
