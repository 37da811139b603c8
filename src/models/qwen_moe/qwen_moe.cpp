#include "models/qwen_moe/qwen_moe.h"

#include <algorithm>

#include "models/shared/standard_experts.h"

namespace shoal {

FeedForwardMaker qwen_feed_forward(const JsonObject& config, bool has_shared_expert) {
  RoutedExperts routed =
      RoutedExperts::of(config, "num_experts", "moe_intermediate_size", has_shared_expert ? 4 : 8);
  routed.router.renormalizes = config.get("norm_topk_prob", false);
  const std::vector<int64_t> dense_layers = config.list<int64_t>("mlp_only_layers");
  const int64_t step = config.count("decoder_sparse_step", 1);
  return [=](const TableScope& layer) -> FeedForwardSpec {
    const int64_t index = layer.layer_index();
    if ((index + 1) % step != 0 || std::ranges::count(dense_layers, index) > 0) {
      return dense_mlp(config)(layer);
    }
    ExpertsSpec spec = standard_experts(layer.inside("mlp."), routed);
    if (has_shared_expert) add_gated_shared_expert(layer.inside("mlp."), config, spec);
    return spec;
  };
}

namespace {

std::unique_ptr<Model> describe_qwen_moe(const ModelSource& source) {
  const JsonObject& config = source.config;
  const bool is_second = config.required<std::string>("model_type") == "qwen2_moe";
  const std::optional<int64_t> window =
      config.get("use_sliding_window", false) ? read_window_size(config) : std::nullopt;
  Dialect dialect = {
      .kv_heads = is_second ? 16 : 4, .rope = {32768}, .feed_forward = qwen_feed_forward(config, is_second)};
  if (is_second) {
    const auto end = config.get<int64_t>("max_window_layers", 28);
    dialect.input_bias = bias_if(config.get("qkv_bias", true));
    dialect.window =
        read_windows(config, window, [=](int64_t layer) { return layer % 2 == 0 && layer < end; });
  } else {
    dialect.input_bias = dialect.output_bias = bias_if(config.get("attention_bias", false));
    dialect.has_head_norms = true;
    dialect.window = [=](int64_t /*layer*/) { return window.value_or(0); };
  }
  return text_model(describe_text_decoder(source, dialect));
}

}  // namespace

Family qwen_moe_family() {
  return {.model_types = {"qwen2_moe", "qwen3_moe"}, .describe = describe_qwen_moe};
}

}  // namespace shoal
