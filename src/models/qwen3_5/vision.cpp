#include <cmath>

#include "models/qwen3_5/qwen3_5.h"
#include "models/shared/config_keys.h"

namespace shoal::qwen3_5 {
namespace {

constexpr double kEpsilon = 1e-6;

GridEncoderSpec describe_encoder(const JsonObject& vision, const PatchFormat& patches, int64_t outputs,
                                 const TableScope& encoder) {
  const int64_t width = vision.count("hidden_size", 1152);
  const HeadsSpec heads =
      grid_heads(vision, width, vision.count("num_attention_heads", vision.count("num_heads", 16)));
  const Partition inner = Partition::blocks(vision.count("intermediate_size", 4304));
  const int64_t positions = vision.count("num_position_embeddings", 2304);
  if (const int64_t side = std::llround(std::sqrt(positions)); side * side != positions) {
    vision.reject("num_position_embeddings", "must be a square number");
  }
  if (vision.count("out_hidden_size", outputs) != outputs) {
    vision.reject("out_hidden_size", "must be the decoder's hidden_size");
  }

  GridEncoderSpec spec = {
      .width = width,
      .merge = patches.merge,
      .rope_theta = read_grid_theta(vision),
      .patch_embedding = encoder.patch_embedding(
          "patch_embed.proj", {width, kChannels, patches.frames, patches.size, patches.size}),
      .position_table = encoder.floats("pos_embed.weight", {positions, width}),
      .aligns_corners = true};
  for (int64_t index = 0; index < read_layer_count(vision, vision.count("depth", 27)); ++index) {
    const TableScope block = encoder.inside(fmt::format("blocks.{}.", index));
    spec.blocks.push_back(
        {.attention_norm = block.layer_norm("norm1", width, kEpsilon),
         .heads = heads,
         .query_key_value = block.split_outputs("attn.qkv", {heads.queries(), heads.keys(), heads.keys()},
                                                width, Bias::with),
         .output = block.split_inputs("attn.proj", width, heads.queries(), Bias::with),
         .mlp_norm = block.layer_norm("norm2", width, kEpsilon),
         .mlp = block.plain_mlp("mlp.linear_fc1", "mlp.linear_fc2", width, inner, width,
                                read_activation(vision, "hidden_act", "gelu_pytorch_tanh"))});
  }
  const int64_t merged = patches.merge * patches.merge * width;
  spec.output_norms = {encoder.layer_norm("merger.norm", width, kEpsilon)};
  spec.merger = encoder.plain_mlp("merger.linear_fc1", "merger.linear_fc2", merged, Partition::blocks(merged),
                                  outputs, Activation::gelu);
  return spec;
}

}  // namespace

GridModel::Vision describe_vision(const ModelSource& source, const TableScope& root) {
  const auto vision = source.config.required<JsonObject>("vision_config");
  GridImages images = {.patches = read_patch_format(vision, 16),
                       .min_pixels = 65536,
                       .max_pixels = 16777216,
                       .resizer = Resizer::torchvision};
  images.patches.frames = vision.count("temporal_patch_size", 2, /*max=*/16);
  const GridTokens tokens = {{"<|vision_start|>", 248053},
                             {"<|image_pad|>", 248056},
                             {"<|vision_end|>", 248054},
                             {std::string(kTurnEnd), std::string(kEndOfText)}};
  const int64_t outputs = source.config.object("text_config").count("hidden_size", 4096);
  const std::string prefix = source.prefix_of("pos_embed.weight", {"model.visual.", "visual."});
  return {describe_encoder(vision, images.patches, outputs, root.inside(prefix)),
          images.as_configured(source.folder, source.options), tokens.as_configured(source.config)};
}

}  // namespace shoal::qwen3_5
