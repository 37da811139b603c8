#include "models/molmo/config.h"

#include <algorithm>

#include "base/error.h"
#include "models/shared/config_keys.h"

namespace shoal::molmo {
namespace {

// Published checkpoints say nothing of the vision encoder; the defaults are the constants of Molmo's own
// code.
EncoderConfig read_encoder(const JsonObject& config) {
  const JsonObject vision = config.object("vision_config");
  const int64_t heads = vision.count("image_num_heads", 16);
  EncoderConfig encoder = {
      .width = vision.count("image_emb_dim", 1024),
      .mlp_width = vision.count("image_mlp_dim", 4096),
      .block_count = vision.count("image_num_layers", 23, /*max=*/1024),
      .heads = checked_heads(vision, {heads, vision.count("image_num_key_value_heads", heads),
                                      vision.count("image_head_dim", 64)}),
      .epsilon = vision.positive("image_norm_eps", 1e-5)};
  encoder.read_taps(config, "vit_layers", {-2, -9});
  return encoder;
}

CropConfig read_crops(const ModelSource& source) {
  const JsonObject vision = source.config.object("vision_config");
  const JsonObject processor = JsonObject::load_if_present(source.folder / "preprocessor_config.json");
  std::vector<int64_t> margins = processor.list<int64_t>("overlap_margins");
  if (margins.empty()) margins = {4, 4};
  const CropConfig crops = {
      .size = read_side(vision, "image_default_input_size", 336),
      .patch_size = vision.count("image_patch_size", 14),
      .max_tiles = source.options.max_crops.value_or(processor.count("max_crops", 12, kMaxTiles)),
      .margin_before = margins.front(),
      .margin_after = margins.back(),
      .mean = read_channels(processor, "image_mean", kClipMean),
      .deviation = read_channels(processor, "image_std", kClipDeviation)};

  if (crops.size % (2 * crops.patch_size) != 0) {
    vision.reject("image_default_input_size", "must be an even number of patches");
  }
  if (read_side(processor, "base_image_input_size", crops.size) != crops.size ||
      processor.count("image_patch_size", crops.patch_size) != crops.patch_size) {
    fail("{}: the crop or patch size is not the vision encoder's {} and {} pixels", processor.origin(),
         crops.size, crops.patch_size);
  }
  processor.require_neutral("image_padding_mask", "true");
  for (const char* key : {"image_token_length_h", "image_token_length_w"}) {
    processor.require_neutral(key, std::to_string(crops.patches_across() / 2));
  }
  const auto is_possible = [&](int64_t margin) {
    return margin >= 0 && margin < crops.size && margin % 2 == 0;
  };
  if (margins.size() != 2 || !std::ranges::all_of(margins, is_possible) ||
      margins[0] + margins[1] >= crops.patches_across()) {
    processor.reject("overlap_margins", "must be two even numbers of patches that leave some of a crop");
  }
  return crops;
}

}  // namespace

void EncoderConfig::read_taps(const JsonObject& config, std::string_view key, std::vector<int64_t> usual) {
  tapped_blocks = config.list<int64_t>(key);
  if (tapped_blocks.empty()) tapped_blocks = std::move(usual);
  for (int64_t& block : tapped_blocks) {
    if (block < 0) block += block_count;
    if (block < 0 || block >= block_count) {
      config.reject(key, fmt::format("must name some of the vision encoder's {} blocks", block_count));
    }
  }
}

Config read_config(const ModelSource& source) {
  const JsonObject& config = source.config;
  if (config.get<std::string>("layer_norm_type", "rms") != "rms") {
    config.reject("layer_norm_type", "must be rms");
  }
  const int64_t hidden = config.count("hidden_size", 4096);
  const int64_t heads = config.count("num_attention_heads", 32);
  // It counts both halves of the gated projection.
  const int64_t intermediate = config.count("intermediate_size", 11008);
  if (intermediate % 2 != 0) config.reject("intermediate_size", "must be even");
  constexpr int64_t kDefaultVocabulary = 50304;
  const std::string_view vocabulary_key = config.has("embedding_size") ? "embedding_size" : "vocab_size";
  return {.hidden_size = hidden,
          .mlp_width = intermediate / 2,
          .layer_count = read_layer_count(config, 32),
          .vocabulary_size = config.count(vocabulary_key, kDefaultVocabulary),
          .max_positions = read_max_positions(config, 2048),
          .heads = checked_heads(config, {heads, config.count("num_key_value_heads", heads), hidden / heads}),
          .query_key_value_bias = bias_if(config.get("qkv_bias", false)),
          .has_wide_norms = config.get("attention_layer_norm", false),
          .norms_outputs = config.get("norm_after", false),
          .epsilon = config.positive("layer_norm_eps", 1e-5),
          .rope_theta = config.positive("rope_theta", 1e4),
          .encoder = read_encoder(config),
          .crops = read_crops(source)};
}

}  // namespace shoal::molmo
