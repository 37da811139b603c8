#include <algorithm>
#include <cmath>

#include "models/qwen2_vl/qwen2_vl.h"
#include "models/qwen3_vl/qwen3_vl.h"

namespace shoal::qwen3_vl {
namespace {

using qwen2_vl::kVisionEpsilon;

MlpSpec merger_mlp(const TableScope& merger, const GridEncoderSpec& spec) {
  const int64_t merged = spec.merge * spec.merge * spec.width;
  return merger.plain_mlp("linear_fc1", "linear_fc2", merged, Partition::blocks(merged), spec.outputs,
                          Activation::gelu);
}

GridEncoderSpec describe_encoder(const TableScope& encoder, const JsonObject& vision,
                                 const PatchFormat& patches, int64_t outputs) {
  const int64_t width = vision.count("hidden_size", 1152);
  const Partition inner = Partition::blocks(vision.count("intermediate_size", 4304));
  const Activation activation = read_activation(vision, "hidden_act", "gelu_pytorch_tanh");
  const int64_t positions = vision.count("num_position_embeddings", 2304);
  if (const int64_t side = std::llround(std::sqrt(positions)); side * side != positions) {
    vision.reject("num_position_embeddings", "must be a square number");
  }
  if (vision.count("out_hidden_size", outputs) != outputs) {
    vision.reject("out_hidden_size", "must be the decoder's hidden_size");
  }
  GridEncoderSpec spec = qwen2_vl::describe_blocks(
      encoder, vision, patches, width, Bias::with, [&](const TableScope& scope, VisionBlockSpec& block) {
        block.attention_norm = scope.layer_norm("norm1", width, kVisionEpsilon);
        block.mlp_norm = scope.layer_norm("norm2", width, kVisionEpsilon);
        block.mlp = scope.plain_mlp("mlp.linear_fc1", "mlp.linear_fc2", width, inner, width, activation);
      });
  spec.outputs = outputs;
  spec.position_table = encoder.floats("pos_embed.weight", {positions, width});
  spec.aligns_corners = true;
  spec.merger = {.patch_norms = {encoder.layer_norm("merger.norm", width, kVisionEpsilon)},
                 .mlp = merger_mlp(encoder.inside("merger."), spec)};
  return spec;
}

// Mergers are numbered as the blocks are listed, and the decoder's layers take them as the blocks come.
void add_taps(const TableScope& encoder, const std::vector<int64_t>& tapped_blocks, GridEncoderSpec& spec) {
  for (int64_t block = 0; block < std::ssize(spec.blocks); ++block) {
    const auto listed = std::ranges::find(tapped_blocks, block);
    if (listed == tapped_blocks.end()) continue;
    const TableScope merger =
        encoder.inside(fmt::format("deepstack_merger_list.{}.", listed - tapped_blocks.begin()));
    spec.taps.push_back(
        {block,
         {.joined_norm = merger.layer_norm("norm", spec.merge * spec.merge * spec.width, kVisionEpsilon),
          .mlp = merger_mlp(merger, spec)}});
  }
}

}  // namespace

GridModel::Vision describe_vision(const ModelSource& source, const TableScope& root,
                                  const std::vector<int64_t>& tapped_blocks) {
  const JsonObject vision =
      with_defaults(source.config.required<JsonObject>("vision_config"), R"({"depth": 27})");
  const GridImages images = {.patches = qwen2_vl::read_patches(vision, 16),
                             .min_pixels = 65536,
                             .max_pixels = 16777216,
                             .resizer = Resizer::torchvision};
  const TableScope scope = root.inside(source.prefix_of("pos_embed.weight", {"model.visual.", "visual."}));
  GridEncoderSpec encoder = describe_encoder(scope, vision, images.patches,
                                             source.config.object("text_config").count("hidden_size", 4096));
  add_taps(scope, tapped_blocks, encoder);
  return {encoder, images.as_configured(source.folder, source.options)};
}

}  // namespace shoal::qwen3_vl
