#include "models/qwen3_5_moe/qwen3_5_moe.h"

#include "models/qwen3_5/qwen3_5.h"
#include "models/shared/standard_decoder.h"
#include "models/shared/standard_experts.h"

namespace shoal {
namespace {

std::unique_ptr<Model> describe_qwen3_5_moe(const ModelSource& source) {
  // Where transformers assumes other values than for the dense model.
  const JsonObject text = with_defaults(
      text_config_of(source.config),
      R"({"hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2, "num_experts": 256,
          "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})");
  const RoutedExperts routed =
      RoutedExperts::of(text, "num_experts", "moe_intermediate_size", /*usual_top_k=*/8);
  return qwen3_5::describe_whole(source, text, [&](const TableScope& layer) {
    ExpertsSpec spec = standard_experts(layer.inside("mlp."), routed);
    add_gated_shared_expert(layer.inside("mlp."), text, spec);
    return spec;
  });
}

}  // namespace

Family qwen3_5_moe_family() {
  return {.model_types = {"qwen3_5_moe", "qwen3_5_moe_text"},
          .describe = describe_qwen3_5_moe,
          .prepare_serving = leave_room_for_pages};
}

}  // namespace shoal
