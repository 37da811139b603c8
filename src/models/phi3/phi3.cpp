#include "models/phi3/phi3.h"

#include <nlohmann/json.hpp>

#include "models/shared/standard_decoder.h"

namespace shoal {
namespace {

// Early checkpoints call LongRoPE otherwise.
RotarySpec phi_rotary(int64_t head_size, RopeSettings rope) {
  if (rope.kind() == "su" || rope.kind() == "yarn") {
    rope.block = JsonObject::of({{"rope_type", "longrope"}}, rope.block.origin()).over(rope.block);
  }
  if (rope.kind() != "longrope") rope.block.require_neutral(rope.kind_key(), R"("default")");
  return partial_rotary(head_size, rope);
}

std::unique_ptr<Model> describe_phi3(const ModelSource& source) {
  const JsonObject config = with_defaults(source.config, R"({"original_max_position_embeddings": 4096})");
  const auto fused_mlp = [&](const TableScope& layer) {
    const int64_t hidden = config.count("hidden_size");
    const Partition width = Partition::blocks(config.count("intermediate_size"));
    return MlpSpec{.width = width,
                   .activation = read_activation(config, "hidden_act", "silu"),
                   .up = layer.gates_and_values("mlp.gate_up_proj", width, hidden),
                   .down = layer.split_inputs("mlp.down_proj", hidden, width)};
  };
  const int64_t window = config.has("sliding_window") ? config.count("sliding_window") : 0;
  return text_model(describe_text_decoder({config, source.folder, source.options, source.checkpoint},
                                          {.rope = {4096},
                                           .epsilon = 1e-5,
                                           .rotary = phi_rotary,
                                           .has_fused_input = true,
                                           .window = [=](int64_t /*layer*/) { return window; },
                                           .feed_forward = fused_mlp}));
}

}  // namespace

Family phi3_family() { return {.model_types = {"phi3"}, .describe = describe_phi3}; }

}  // namespace shoal
