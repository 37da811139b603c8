#pragma once

#include <fmt/format.h>

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "layers/rotary.h"
#include "layers/specs.h"
#include "models/interface/model.h"

// The keys and tensor names that families in transformers' style share.

namespace shoal {

// The colours of the images that CLIP was trained on.
inline constexpr std::array kClipMean = {0.48145466F, 0.4578275F, 0.40821073F};
inline constexpr std::array kClipDeviation = {0.26862954F, 0.26130258F, 0.27577711F};

// The decoder's settings, which older checkpoints keep beside all others.
inline JsonObject text_config_of(const JsonObject& config) {
  return config.optional<JsonObject>(text_config_key(config)).value_or(config);
}
// `config`, with the keys of the JSON text `usual` where it is silent.
inline JsonObject with_defaults(const JsonObject& config, std::string_view usual) {
  return config.over(JsonObject::parse(usual, config.origin()));
}

int64_t read_layer_count(const JsonObject& config, std::optional<int64_t> fallback = std::nullopt);
int64_t read_max_positions(const JsonObject& config, int64_t fallback);
int64_t read_patch_size(const JsonObject& config, std::optional<int64_t> fallback = std::nullopt);
// Of a square, in pixels, which may be given as its height and width.
int64_t read_side(const JsonObject& config, std::string_view key, int64_t fallback);
Activation read_activation(const JsonObject& config, std::string_view key, std::string_view fallback);

// A number for each colour, or one for all.
std::array<float, 3> read_channels(const JsonObject& object, std::string_view key,
                                   std::array<float, 3> fallback);
// For each layer, whether `layer_types` says `type` rather than full attention. Absent without that key.
std::optional<std::vector<bool>> read_layers_of_type(const JsonObject& config, std::string_view type,
                                                     int64_t layer_count);
// The block of a vision encoder whose output a key names, which counts the embedding's output as 0.
int64_t read_feature_block(const JsonObject& config, std::string_view key, int64_t block_count);
// Refuses the keys by which transformers changes any family, and which Shoal does not implement.
void refuse_general_settings(const JsonObject& config);

// What a family assumes where its configuration is silent.
struct RopeDefaults {
  int64_t max_positions = 0;
  double theta = 10000;
  double rotated_part = 1;
};

// Of a decoder whose layers all turn alike, in the spellings of transformers 4 and 5.
RopeSettings read_rope(const JsonObject& config, const RopeDefaults& defaults);
// Throws unless all of a head's values turn.
RotarySpec whole_rotary(int64_t head_size, const RopeSettings& rope);
// Only the start of a head turns.
RotarySpec partial_rotary(int64_t head_size, const RopeSettings& rope);
// Of a vision encoder, whose heads turn by row and column.
double read_grid_theta(const JsonObject& vision);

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

// embed_tokens in `model`, and lm_head beside that or in `root`. As in transformers, `may_tie` makes them one
// tensor, under either name, unless the checkpoint stores both.
void add_embedding_and_head(const ModelSource& source, const TableScope& root, const std::string& model,
                            int64_t vocabulary, int64_t hidden_size, bool may_tie, DecoderSpec& decoder);

}  // namespace shoal
