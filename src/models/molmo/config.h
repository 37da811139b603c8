#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "models/interface/model.h"

namespace shoal::molmo {

inline constexpr int64_t kMaxTiles = 1024;

// How an image is cut into square crops. Patches are pooled two by two into features.
struct CropConfig {
  int64_t size = 0;           // of a crop, in pixels
  int64_t patch_size = 0;     // in pixels
  int64_t max_tiles = 0;      // crops besides the overview
  int64_t margin_before = 0;  // patches by which tiles overlap: left and top
  int64_t margin_after = 0;   // right and bottom
  std::array<float, 3> mean = {};
  std::array<float, 3> deviation = {};

  int64_t margin_pixels() const { return (margin_before + margin_after) * patch_size; }
  int64_t stride_pixels() const { return size - margin_pixels(); }
  int64_t patches_across() const { return size / patch_size; }
  int64_t patch_count() const { return patches_across() * patches_across(); }
  int64_t patch_values() const { return patch_size * patch_size * 3; }
  int64_t features_across() const { return patches_across() / 2; }
  int64_t feature_count() const { return features_across() * features_across(); }
};

struct EncoderConfig {
  // Reads `tapped_blocks`, which count from the end if they are negative.
  void read_taps(const JsonObject& config, std::string_view key, std::vector<int64_t> usual);

  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t block_count = 0;
  HeadsSpec heads;
  double epsilon = 0;
  Activation activation = Activation::quick_gelu;
  Bias attention_bias = Bias::with;
  std::vector<int64_t> tapped_blocks;  // whose outputs are joined, in this order
};

struct Config {
  int64_t hidden_size = 0;
  int64_t mlp_width = 0;
  int64_t layer_count = 0;
  int64_t vocabulary_size = 0;
  int64_t max_positions = 0;
  HeadsSpec heads;
  Bias query_key_value_bias = Bias::without;
  bool has_wide_norms = false;  // these two as in OLMo 2
  bool norms_outputs = false;
  double epsilon = 0;
  double rope_theta = 0;
  EncoderConfig encoder;
  CropConfig crops;
};

Config read_config(const ModelSource& source);

}  // namespace shoal::molmo
