#include "models/cogwam/streams.h"

#include <fmt/format.h>

namespace shoal::cogwam {
namespace {

WideAttentionSpec describe_attention(const TableScope& scope, const Partition& heads, int64_t width,
                                     float epsilon) {
  const auto norm = [&](const char* name) {
    return NormSpec{.epsilon = epsilon, .weight = scope.split_floats(name, {heads.size}, {heads})};
  };
  return {.query = scope.split_outputs("q", {heads}, width, Bias::with),
          .key_value = fuse({scope.split_outputs("k", {heads}, width, Bias::with),
                             scope.split_outputs("v", {heads}, width, Bias::with)}),
          .output = scope.split_inputs("o", width, heads, Bias::with),
          .norms = {norm("norm_q.weight"), norm("norm_k.weight")}};
}

FlowBlockSpec describe_block(const TableScope& scope, const FlowConfig& flow, const StreamConfig& stream,
                             int64_t context_rows) {
  const int64_t width = stream.width;
  const auto epsilon = static_cast<float>(flow.epsilon);
  return {
      .width = width,
      .context_rows = context_rows,
      .heads = flow.heads,
      .epsilon = epsilon,
      .modulation = scope.floats("modulation", {1, FlowBlockSpec::kModulationRows, width}),
      .self_attention = describe_attention(scope.inside("self_attn."), flow.heads.queries(), width, epsilon),
      .cross_norm = scope.layer_norm("norm3", width, flow.epsilon),
      .cross_attention =
          describe_attention(scope.inside("cross_attn."), flow.heads.queries(), width, epsilon),
      .mlp = scope.plain_mlp("ffn.0", "ffn.2", width, Partition::blocks(stream.mlp_width), width,
                             Activation::gelu_tanh)};
}

struct StreamShape {
  std::string name;
  StreamConfig config;
  int64_t rows = 0;
  int64_t queries = 0;  // of the planner's, which with the robot's state are its context
};

StreamSpec describe_stream(const StreamShape& stream, const FlowConfig& flow,
                           const std::vector<int64_t>& layer_of_block, ModelDescription& model) {
  const Partition width = Partition::whole(stream.config.width);
  const int64_t context_rows = stream.queries + 1;
  const TableScope root(model.tensors, "action_model.");
  // These are small, so every rank has them.
  const TableScope own = root.inside(stream.name + "_").at({Site::every_stage}).occasional();
  StreamSpec spec = {
      .context = own.plain_mlp("context.0", "context.2", model.hidden_size, width, width.size,
                               Activation::gelu_tanh),
      .time_embedding = own.plain_mlp("time_embedding.0", "time_embedding.2", flow.time_frequencies, width,
                                      width.size, Activation::silu),
      .time_projection = own.whole_linear("time_projection.1", FlowBlockSpec::kModulationRows * width.size,
                                          width.size, Bias::with)};
  for (const int64_t layer : layer_of_block) {
    const TableScope scope =
        root.inside(fmt::format("layers.{}.{}.", spec.blocks.size(), stream.name)).at(Site::in_layer(layer));
    spec.blocks.push_back(describe_block(scope.occasional(), flow, stream.config, context_rows));
    model.layers[layer].held.push_back(flow.heads.keys().times(2 * (stream.rows + context_rows)));
  }
  return spec;
}

}  // namespace

StreamsSpec describe_streams(const Config& config, DinoSpec dino, ModelDescription& model) {
  const FlowConfig& flow = config.flow;
  const StreamShape world = {"world", flow.world, flow.world_grid.count(), config.planner.world_queries};
  const StreamShape action = {"action", flow.action, config.horizon, config.planner.action_queries};
  const TableScope first(model.tensors, "action_model.", {Site::input});

  StreamsSpec spec = {.dino = std::move(dino)};
  for (int64_t block = 0; block < flow.block_count; ++block) {
    spec.layer_of_block.push_back(block * model.layer_count() / flow.block_count);
  }
  spec.state_input = first.at({Site::every_stage})
                         .occasional()
                         .whole_linear("state_to_planner", model.hidden_size, config.state_size, Bias::with);
  spec.world_input = first.whole_linear("world_input", flow.world.width, spec.dino.width, Bias::with);
  spec.frame_embedding = first.floats("world_frame_embedding", {1, 2, flow.world.width});
  spec.world = describe_stream(world, flow, spec.layer_of_block, model);
  spec.action_input = first.whole_linear("action_input", flow.action.width, config.action_size, Bias::with);
  spec.action = describe_stream(action, flow, spec.layer_of_block, model);
  spec.action_output = first.at({Site::output})
                           .occasional()
                           .whole_linear("action_output", config.action_size, flow.action.width, Bias::with);

  // Only training predicts the next image's features.
  const TableScope training = first.inside("world_output.").at({Site::unused});
  training.floats("modulation", {1, 2, flow.world.width});
  training.whole_linear("output", spec.dino.width, flow.world.width, Bias::with);

  return spec;
}

}  // namespace shoal::cogwam
