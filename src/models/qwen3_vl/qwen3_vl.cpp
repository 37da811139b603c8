#include "models/qwen3_vl/qwen3_vl.h"

#include <algorithm>
#include <utility>

#include "models/qwen2_vl/qwen2_vl.h"
#include "models/qwen_moe/qwen_moe.h"
#include "models/shared/mrope.h"

namespace shoal {
namespace qwen3_vl {
namespace {

// The published checkpoints store each expert's matrices as [inputs, outputs], and transformers' modules do
// not.
FeedForwardMaker experts_of(const JsonObject& text) {
  const FeedForwardMaker usual =
      qwen_feed_forward(with_defaults(text, R"({"num_experts_per_tok": 4})"), /*has_shared_expert=*/false);
  return [=](const TableScope& layer) {
    FeedForwardSpec spec = usual(layer);
    if (auto* experts = std::get_if<ExpertsSpec>(&spec)) {
      experts->router.renormalizes = true;
      for (StackedExperts& stack : experts->stacks) stack.may_be_transposed = true;
    }
    return spec;
  };
}

Dialect dialect_of(const JsonObject& text, bool has_experts) {
  const Bias bias = bias_if(text.get("attention_bias", false));
  return {.kv_heads = has_experts ? 16 : 32,
          .head_size = has_experts ? std::nullopt : std::optional(128),
          .rope = {.max_positions = 128000, .theta = 5e5},
          .rotary =
              [](int64_t head_size, const RopeSettings& rope) {
                return interleaved(whole_rotary(head_size, rope), rope, {24, 20, 20});
              },
          .input_bias = bias,
          .output_bias = bias,
          .has_head_norms = true,
          .feed_forward = has_experts ? experts_of(text) : dense_mlp(text)};
}

std::unique_ptr<Model> describe(const ModelSource& source) {
  const JsonObject& config = source.config;
  const auto text_config = config.required<JsonObject>("text_config");
  const bool has_experts = config.required<std::string>("model_type") == "qwen3_vl_moe";
  TextDecoder text = describe_standard_decoder(
      source, text_config, dialect_of(text_config, has_experts),
      source.prefix_of("norm.weight", {"model.language_model.", "language_model."}),
      config.get("tie_word_embeddings", text_config.get("tie_word_embeddings", false)));

  const std::vector<int64_t> tapped_blocks =
      with_defaults(config.object("vision_config"), R"({"deepstack_visual_indexes": [8, 16, 24]})")
          .list<int64_t>("deepstack_visual_indexes");
  GridModel::Vision vision = describe_vision(source, {text.description.tensors, ""}, tapped_blocks);
  vision.tokens = qwen2_vl::read_tokens(config, 151652, 151655);
  text.decoder.deepstack_layers = std::min(std::ssize(vision.encoder.taps), text.description.layer_count());
  return grid_model(source, std::move(text), std::move(vision));
}

}  // namespace
}  // namespace qwen3_vl

Family qwen3_vl_family() {
  return {.model_types = {"qwen3_vl", "qwen3_vl_moe"},
          .describe = qwen3_vl::describe,
          .prepare_serving = leave_room_for_pages};
}

}  // namespace shoal
