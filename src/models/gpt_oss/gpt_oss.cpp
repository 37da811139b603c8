#include "models/gpt_oss/gpt_oss.h"

#include <nlohmann/json.hpp>

#include "models/gpt_oss/harmony.h"
#include "models/shared/standard_decoder.h"
#include "models/shared/standard_experts.h"

namespace shoal {
namespace {

class GptOss final : public Model {
 public:
  using Model::Model;

  std::unique_ptr<PromptFormat> prompt_format(const TextFiles& text) const override {
    return make_harmony_format(description().family, text);
  }
};

FeedForwardMaker gpt_oss_experts(const JsonObject& config) {
  config.require_neutral("swiglu_alpha", "1.702");
  RoutedExperts routed =
      RoutedExperts::of(config, "num_local_experts", "intermediate_size", /*usual_top_k=*/4);
  routed.activation = Activation::quick_gelu;
  routed.bias = Bias::with;
  routed.router_module = "router";
  const GateClamp clamp = {.limit = static_cast<float>(config.positive("swiglu_limit", 7)), .offset = 1};
  return [=](const TableScope& layer) {
    ExpertsSpec spec = standard_experts(layer.inside("mlp."), routed);
    spec.clamp = clamp;
    for (StackedExperts& stack : spec.stacks) stack.is_interleaved = stack.is_transposed = true;
    return spec;
  };
}

std::unique_ptr<Model> describe_gpt_oss(const ModelSource& given) {
  ModelSource source = given;
  const JsonObject& config = source.config;
  if (!config.has("rope_scaling") && !config.has("rope_parameters")) {
    Json completed = config.json();
    completed["rope_scaling"] = {{"rope_type", "yarn"},
                                 {"factor", 32},
                                 {"truncate", false},
                                 {"original_max_position_embeddings", 4096}};
    source.config = JsonObject::of(std::move(completed), config.origin());
  }
  const Bias bias = bias_if(config.get("attention_bias", true));
  TextDecoder text =
      describe_text_decoder(source, {.kv_heads = 8,
                                     .head_size = 64,
                                     .rope = {.max_positions = 131072, .theta = 150000},
                                     .epsilon = 1e-5,
                                     .input_bias = bias,
                                     .output_bias = bias,
                                     .has_sinks = true,
                                     .window = read_windows(config, read_window_size(config, 128),
                                                            [](int64_t layer) { return layer % 2 == 0; }),
                                     .feed_forward = gpt_oss_experts(config)});
  return std::make_unique<GptOss>(std::move(text.description), std::move(text.decoder));
}

}  // namespace

Family gpt_oss_family() { return {.model_types = {"gpt_oss"}, .describe = describe_gpt_oss}; }

}  // namespace shoal
