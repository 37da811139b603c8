#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "layers/specs.h"

// The keys and tensor names that families in transformers' style share.

namespace shoal {

int64_t read_layer_count(const JsonObject& config, std::optional<int64_t> fallback = std::nullopt);
int64_t read_max_positions(const JsonObject& config, int64_t fallback);
Activation read_activation(const JsonObject& config, std::string_view key, std::string_view fallback);

// For each layer, whether `layer_types` gives it a sliding window. Absent without that key.
std::optional<std::vector<bool>> read_sliding_layers(const JsonObject& config, int64_t layer_count);

// Refuses head counts and sizes that attention cannot have.
HeadsSpec checked_heads(const JsonObject& config, HeadsSpec heads);

// These add their tensors to `layer`'s table: self_attn.{q,k,v,o}_proj and mlp.{gate,up,down}_proj.
AttentionSpec standard_attention(const TableScope& layer, const HeadsSpec& heads, int64_t hidden_size,
                                 Bias input_bias, Bias output_bias);
MlpSpec standard_mlp(const TableScope& layer, int64_t hidden_size, int64_t width, Activation activation,
                     Bias bias);

// model.embed_tokens, and lm_head unless that is the same tensor.
void add_embedding_and_head(TensorTable& table, int64_t vocabulary, int64_t hidden_size, bool is_tied,
                            DecoderSpec& decoder);

}  // namespace shoal
