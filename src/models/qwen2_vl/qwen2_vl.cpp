#include "models/qwen2_vl/qwen2_vl.h"

#include <utility>

#include "models/llama/llama.h"
#include "models/shared/image_processor.h"
#include "models/shared/mrope.h"

namespace shoal {
namespace qwen2_vl {
namespace {

// The first generation's vision_config means the decoder's width by hidden_size.
GridEncoderSpec describe_first_encoder(const TableScope& encoder, const JsonObject& vision,
                                       const PatchFormat& patches) {
  const int64_t width = vision.count("embed_dim", 1280);
  const Partition inner = Partition::blocks(
      static_cast<int64_t>(static_cast<double>(width) * std::min(vision.positive("mlp_ratio", 4), 1024.0)));
  const Activation activation = read_activation(vision, "hidden_act", "quick_gelu");
  GridEncoderSpec spec = describe_blocks(
      encoder, vision, patches, width, Bias::without, [&](const TableScope& scope, VisionBlockSpec& block) {
        block.attention_norm = scope.layer_norm("norm1", width, kVisionEpsilon);
        block.mlp_norm = scope.layer_norm("norm2", width, kVisionEpsilon);
        block.mlp = scope.plain_mlp("mlp.fc1", "mlp.fc2", width, inner, width, activation);
      });
  spec.merger.patch_norms = {encoder.layer_norm("merger.ln_q", width, kVisionEpsilon)};
  return spec;
}

GridEncoderSpec describe_windowed_encoder(const TableScope& encoder, const JsonObject& vision,
                                          const PatchFormat& patches) {
  const int64_t width = vision.count("hidden_size", 3584);
  const Activation activation = read_activation(vision, "hidden_act", "silu");
  GridEncoderSpec spec = describe_blocks(
      encoder, vision, patches, width, Bias::without, [&](const TableScope& scope, VisionBlockSpec& block) {
        block.attention_norm = scope.rms_norm("norm1", width, kVisionEpsilon);
        block.mlp_norm = scope.rms_norm("norm2", width, kVisionEpsilon);
        block.mlp = standard_mlp(scope.inside("mlp."), width, vision.count("intermediate_size", 3420),
                                 activation, Bias::with);
      });
  spec.merger.patch_norms = {encoder.rms_norm("merger.ln_q", width, kVisionEpsilon)};
  spec.window = vision.count("window_size", 112) / patches.merge / patches.size;
  if (spec.window == 0) vision.reject("window_size", "must be at least one square of merged patches");
  spec.global_blocks = with_defaults(vision, R"({"fullatt_block_indexes": [7, 15, 23, 31]})")
                           .list<int64_t>("fullatt_block_indexes");
  return spec;
}

GridImages read_images(const ModelSource& source, PatchFormat patches) {
  constexpr int64_t kPublishedMaxPixels = 12'845'056;
  constexpr int64_t kProcessorMaxPixels = 1'003'520;
  patches.mean = kClipMean;
  patches.deviation = kClipDeviation;
  const GridImages usual = {
      .patches = patches,
      .min_pixels = 3136,
      .max_pixels = load_processor(source.folder).keys().empty() ? kPublishedMaxPixels : kProcessorMaxPixels,
      .resizer = Resizer::torchvision};
  return usual.as_configured(source.folder, source.options);
}

std::unique_ptr<Model> describe(const ModelSource& source) {
  const JsonObject& config = source.config;
  const JsonObject text_config = with_defaults(text_config_of(config), R"({"max_window_layers": 80})");
  Dialect dialect = llama_dialect("qwen2", text_config);
  dialect.kv_heads = 8;
  dialect.rope.theta = 1e6;
  dialect.epsilon = 1e-5;
  dialect.rotary = [](int64_t head_size, const RopeSettings& rope) {
    return in_sections(whole_rotary(head_size, rope), rope);
  };
  TextDecoder text = describe_standard_decoder(
      source, text_config, dialect,
      source.prefix_of("norm.weight", {"model.", "model.language_model.", "language_model."}),
      config.get("tie_word_embeddings", false) || text_config.get("tie_word_embeddings", false));

  const bool is_first = config.required<std::string>("model_type") == "qwen2_vl";
  const JsonObject vision = with_defaults(config.required<JsonObject>("vision_config"), R"({"depth": 32})");
  const int64_t outputs = text.description.hidden_size;
  vision.require_neutral(is_first ? "hidden_size" : "out_hidden_size", std::to_string(outputs));
  const PatchFormat patches = read_patches(vision, 14);
  const TableScope scope(text.description.tensors,
                         source.prefix_of("merger.ln_q.weight", {"visual.", "model.visual."}));
  GridEncoderSpec encoder =
      (is_first ? describe_first_encoder : describe_windowed_encoder)(scope, vision, patches);
  const int64_t merged = patches.merge * patches.merge * encoder.width;
  encoder.outputs = outputs;
  encoder.merger.mlp = scope.plain_mlp("merger.mlp.0", "merger.mlp.2", merged, Partition::blocks(merged),
                                       outputs, Activation::gelu);
  return grid_model(source, std::move(text),
                    {encoder, read_images(source, patches), read_tokens(config, 151652, 151655)});
}

}  // namespace

GridTokens read_tokens(const JsonObject& config, int32_t start_id, int32_t slot_id) {
  const GridTokens usual = {{"<|vision_start|>", start_id},
                            {"<|image_pad|>", slot_id},
                            {"<|vision_end|>", start_id + 1},
                            {"<|im_end|>", "<|endoftext|>"}};
  return usual.as_configured(config);
}

PatchFormat read_patches(const JsonObject& vision, int64_t usual_size) {
  vision.require_neutral("in_channels", "3");
  PatchFormat patches = read_patch_format(vision, usual_size);
  patches.frames = vision.count("temporal_patch_size", 2, /*max=*/16);
  return patches;
}

GridEncoderSpec describe_blocks(const TableScope& encoder, const JsonObject& vision,
                                const PatchFormat& patches, int64_t width, Bias patch_bias,
                                const std::function<void(const TableScope&, VisionBlockSpec&)>& fill_in) {
  const HeadsSpec heads =
      grid_heads(vision, width, vision.count("num_attention_heads", vision.count("num_heads", 16)));
  GridEncoderSpec spec = {
      .width = width,
      .merge = patches.merge,
      .rotary = grid_rotary(heads.size, read_grid_theta(vision)),
      .patch_embedding = encoder.patch_embedding(
          "patch_embed.proj", {width, kChannels, patches.frames, patches.size, patches.size}, patch_bias)};
  for (int64_t index = 0; index < read_layer_count(vision, vision.count("depth")); ++index) {
    const TableScope scope = encoder.inside(fmt::format("blocks.{}.", index));
    spec.blocks.push_back({.heads = heads,
                           .query_key_value = scope.split_outputs(
                               "attn.qkv", {heads.queries(), heads.keys(), heads.keys()}, width, Bias::with),
                           .output = scope.split_inputs("attn.proj", width, heads.queries(), Bias::with)});
    fill_in(scope, spec.blocks.back());
  }
  return spec;
}

}  // namespace qwen2_vl

Family qwen2_vl_family() {
  return {.model_types = {"qwen2_vl", "qwen2_5_vl"},
          .describe = qwen2_vl::describe,
          .prepare_serving = leave_room_for_pages};
}

}  // namespace shoal
