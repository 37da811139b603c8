#include "models/granite/granite.h"

#include "models/shared/standard_decoder.h"
#include "models/shared/standard_experts.h"

namespace shoal {
namespace {

FeedForwardMaker granite_experts(const ModelSource& source) {
  const RoutedExperts usual =
      RoutedExperts::of(source.config, "num_local_experts", "intermediate_size", /*usual_top_k=*/2);
  return [&source, usual](const TableScope& layer) {
    const TableScope block = layer.inside("block_sparse_moe.");
    RoutedExperts routed = usual;
    routed.router_module = "router";
    // transformers 5 may save its own names, and these are the published ones.
    if (!source.stores(block.full_name("router.weight")).value_or(false)) {
      routed.router_module = "router.layer";
      routed.stacks = {"input_linear.weight", "output_linear.weight"};
    }
    return standard_experts(block, routed);
  };
}

// Only RMS norms read the residual stream. So it is kept divided by residual_multiplier, which then needs no
// operation, and they make up for that in their epsilon.
void apply_multipliers(const JsonObject& config, DecoderSpec& decoder) {
  const double residual = config.positive("residual_multiplier", 1);
  const auto rescale = [&](NormSpec& norm) {
    norm.epsilon = static_cast<float>(norm.epsilon / (residual * residual));
  };
  decoder.embedding_scale = static_cast<float>(config.positive("embedding_multiplier", 1) / residual);
  for (DecoderLayerSpec& layer : decoder.layers) {
    if (layer.attention_norm) rescale(*layer.attention_norm);
    if (layer.mlp_norm) rescale(*layer.mlp_norm);
    std::get<AttentionSpec>(layer.attention).heads.score_scale = config.positive("attention_multiplier", 1);
  }
  rescale(decoder.final_norm);
  decoder.final_norm.weight_scale = static_cast<float>(1 / config.positive("logits_scaling", 1));
}

std::unique_ptr<Model> describe_granite(const ModelSource& source) {
  const JsonObject& config = source.config;
  const Bias bias = bias_if(config.get("attention_bias", false));
  const bool is_dense = config.required<std::string>("model_type") == "granite";
  TextDecoder text = describe_text_decoder(
      source, {.input_bias = bias,
               .output_bias = bias,
               .feed_forward = is_dense ? dense_mlp(config, bias_if(config.get("mlp_bias", false)))
                                        : granite_experts(source)});
  apply_multipliers(config, text.decoder);
  return text_model(std::move(text));
}

}  // namespace

Family granite_family() { return {.model_types = {"granite", "granitemoe"}, .describe = describe_granite}; }

}  // namespace shoal
