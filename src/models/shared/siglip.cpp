#include "models/shared/siglip.h"

#include "image/image.h"

namespace shoal {
namespace {

double siglip_epsilon(const JsonObject& vision) { return vision.positive("layer_norm_eps", 1e-6); }

}  // namespace

VisionBlockSpec siglip_block(const TableScope& layer, const JsonObject& vision, const HeadsSpec& heads,
                             const Partition& mlp_width) {
  const int64_t width = heads.queries().size;
  return {.attention_norm = layer.layer_norm("layer_norm1", width, siglip_epsilon(vision)),
          .heads = heads,
          .query_key_value = separate_query_key_value(layer.inside("self_attn."), heads, width, Bias::with),
          .output = layer.split_inputs("self_attn.out_proj", width, heads.queries(), Bias::with),
          .mlp_norm = layer.layer_norm("layer_norm2", width, siglip_epsilon(vision)),
          .mlp = layer.plain_mlp("mlp.fc1", "mlp.fc2", width, mlp_width, width,
                                 read_activation(vision, "hidden_act", "gelu_pytorch_tanh"))};
}

CropTowerSpec siglip_tower(const TableScope& encoder, const JsonObject& vision, const PatchGrid& grid) {
  vision.require_neutral("num_channels", "3");
  const int64_t width = vision.count("hidden_size");
  const int64_t patch = read_patch_size(vision);
  const HeadsSpec heads = plain_heads(vision, width, vision.count("num_attention_heads"));
  const Partition mlp_width = Partition::blocks(vision.count("intermediate_size", 3072));
  CropTowerSpec tower = {
      .grid = grid,
      .patch_embedding =
          encoder.patch_embedding("embeddings.patch_embedding", {width, kChannels, patch, patch}),
      .position_table = encoder.floats("embeddings.position_embedding.weight", {grid.count(), width})};
  for (int64_t index = 0; index < read_layer_count(vision, 12); ++index) {
    tower.blocks.push_back(
        siglip_block(encoder.inside(fmt::format("encoder.layers.{}.", index)), vision, heads, mlp_width));
  }
  return tower;
}

NormSpec siglip_output_norm(const TableScope& encoder, const JsonObject& vision) {
  return encoder.layer_norm("post_layernorm", vision.count("hidden_size"), siglip_epsilon(vision));
}

}  // namespace shoal
