#pragma once

#include <fmt/core.h>

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "layers/specs.h"
#include "models/model.h"

// The keys and tensor names that families in transformers' style share.

namespace shoal {

// The colours of the pictures that CLIP was trained on.
inline constexpr std::array kClipMean = {0.48145466F, 0.4578275F, 0.40821073F};
inline constexpr std::array kClipDeviation = {0.26862954F, 0.26130258F, 0.27577711F};

int64_t read_layer_count(const JsonObject& config, std::optional<int64_t> fallback = std::nullopt);
int64_t read_max_positions(const JsonObject& config, int64_t fallback);
int64_t read_patch_size(const JsonObject& config, std::optional<int64_t> fallback = std::nullopt);
Activation read_activation(const JsonObject& config, std::string_view key, std::string_view fallback);

// Three numbers, one for each colour.
std::array<float, 3> read_channels(const JsonObject& object, std::string_view key,
                                   std::array<float, 3> fallback);
// For each layer, whether `layer_types` says `type` rather than full attention. Absent without that key.
std::optional<std::vector<bool>> read_layers_of_type(const JsonObject& config, std::string_view type,
                                                     int64_t layer_count);
// The object that holds the rotary settings, under transformers 4's key or else 5's.
JsonObject rope_settings(const JsonObject& config);

// Refuses head counts and sizes that attention cannot have.
HeadsSpec checked_heads(const JsonObject& config, HeadsSpec heads);

// Heads that share out `width`, each with its own keys and values.
HeadsSpec plain_heads(const JsonObject& config, int64_t width, int64_t count);
// The same for heads that turn by row and column.
HeadsSpec grid_heads(const JsonObject& config, int64_t width, int64_t count);

// These add their tensors to the scope's table: {q,k,v}_proj; self_attn.{q,k,v,o}_proj; {gate,up,down}_proj.
LinearSpec separate_query_key_value(const TableScope& attention, const HeadsSpec& heads, int64_t inputs,
                                    Bias bias);
AttentionSpec standard_attention(const TableScope& layer, const HeadsSpec& heads, int64_t hidden_size,
                                 Bias input_bias, Bias output_bias);
MlpSpec standard_mlp(const TableScope& mlp, int64_t hidden_size, int64_t width, Activation activation,
                     Bias bias);

// embed_tokens in `model`, and lm_head in `root` unless that is the same tensor.
void add_embedding_and_head(const TableScope& root, const std::string& model, int64_t vocabulary,
                            int64_t hidden_size, bool is_tied, DecoderSpec& decoder);

}  // namespace shoal
