#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/shared/config_keys.h"

// The decoder that most of transformers' text models have, under its usual names.

namespace shoal {

// Adds a layer's MLP or experts to the table of `layer`, which is the scope of the whole layer.
using FeedForwardMaker = std::function<FeedForwardSpec(const TableScope& layer)>;
// The gated MLP under "mlp.", of intermediate_size.
FeedForwardMaker dense_mlp(const JsonObject& config, Bias bias = Bias::without);

// How a family's decoder differs, and what transformers assumes where its configuration is silent.
struct Dialect {
  std::optional<int64_t> kv_heads;   // when the key is absent; null always means one per query head
  std::optional<int64_t> head_size;  // when the key is absent; else the hidden size over the heads
  RopeDefaults rope = {.max_positions = 2048};
  double epsilon = 1e-6;
  std::function<RotarySpec(int64_t head_size, const RopeSettings&)>
      rotary;  // if null, by `rope.rotated_part`

  Bias input_bias = Bias::without;  // of attention
  Bias output_bias = Bias::without;
  bool has_fused_input = false;  // qkv_proj
  bool has_head_norms = false;
  bool has_sinks = false;
  std::function<int64_t(int64_t layer)> window;  // null, or 0, is none
  FeedForwardMaker feed_forward;
};

struct TextDecoder {
  ModelDescription description;
  DecoderSpec decoder;
};

// `prefix` precedes all names but lm_head.
TextDecoder describe_standard_decoder(const ModelSource& source, const JsonObject& config,
                                      const Dialect& dialect, const std::string& prefix, bool may_tie);
// Of a checkpoint that holds nothing else.
TextDecoder describe_text_decoder(const ModelSource& source, const Dialect& dialect);
std::unique_ptr<Model> text_model(TextDecoder text);

// For Dialect::window: sliding_window in the layers that layer_types names, or without that key in those that
// `usually_slides`. `window` is absent if the configuration has none in use.
std::function<int64_t(int64_t)> read_windows(const JsonObject& config, std::optional<int64_t> window,
                                             const std::function<bool(int64_t layer)>& usually_slides);
// sliding_window, unless that is null.
std::optional<int64_t> read_window_size(const JsonObject& config, int64_t fallback = 4096);

}  // namespace shoal
