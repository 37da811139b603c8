#include "models/glm4_moe/glm4_moe.h"

#include "models/shared/standard_decoder.h"
#include "models/shared/standard_experts.h"

namespace shoal {
namespace {

RoutedExperts read_glm_experts(const JsonObject& config) {
  RoutedExperts routed =
      RoutedExperts::of(config, "n_routed_experts", "moe_intermediate_size", /*usual_top_k=*/8);
  Router& router = routed.router;
  router.scoring = Router::sigmoid;
  router.renormalizes = config.get("norm_topk_prob", true);
  router.scale = static_cast<float>(config.positive("routed_scaling_factor", 1));
  router.groups = config.count("n_group", 1);
  if (routed.count % router.groups != 0 || routed.count < 2 * router.groups) {
    config.reject("n_group",
                  fmt::format("must divide the {} experts into groups of at least two", routed.count));
  }
  router.top_groups = config.count("topk_group", 1, router.groups);
  if (router.top_groups * (routed.count / router.groups) < router.top_k) {
    config.reject("topk_group",
                  fmt::format("leaves fewer than the {} experts that a token takes", router.top_k));
  }
  return routed;
}

FeedForwardMaker glm_feed_forward(const JsonObject& config) {
  return [=, routed = read_glm_experts(config)](const TableScope& layer) -> FeedForwardSpec {
    if (layer.layer_index() < config.get<int64_t>("first_k_dense_replace", 1)) {
      return dense_mlp(config)(layer);
    }
    const TableScope block = layer.inside("mlp.");
    ExpertsSpec spec = standard_experts(block, routed);
    spec.correction_bias = block.floats("gate.e_score_correction_bias", {routed.count});
    if (config.get<int64_t>("n_shared_experts", 1) != 0) {
      spec.shared = standard_mlp(block.inside("shared_experts."), routed.hidden_size,
                                 routed.width * config.count("n_shared_experts", 1, kMaxTopK),
                                 routed.activation, Bias::without);
    }
    return spec;
  };
}

std::unique_ptr<Model> describe_glm4_moe(const ModelSource& source) {
  const JsonObject& config = source.config;
  TextDecoder text =
      describe_text_decoder(source, {.kv_heads = 8,
                                     .rope = {.max_positions = 131072, .rotated_part = 0.5},
                                     .epsilon = 1e-5,
                                     .input_bias = bias_if(config.get("attention_bias", false)),
                                     .has_head_norms = config.get("use_qk_norm", false),
                                     .feed_forward = glm_feed_forward(config)});
  // The layer after the last predicts a further token, for speculation.
  text.description.spare_parts = {fmt::format("layers.{}.", text.description.layer_count())};
  return text_model(std::move(text));
}

}  // namespace

Family glm4_moe_family() { return {.model_types = {"glm4_moe"}, .describe = describe_glm4_moe}; }

}  // namespace shoal
