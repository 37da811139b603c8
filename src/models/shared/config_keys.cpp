#include "models/shared/config_keys.h"

#include <algorithm>

#include "base/error.h"

namespace shoal {

int64_t read_layer_count(const JsonObject& config, std::optional<int64_t> fallback) {
  constexpr int64_t kMaxLayers = 1024;
  return config.count("num_hidden_layers", fallback, kMaxLayers);
}

int64_t read_max_positions(const JsonObject& config, int64_t fallback) {
  constexpr int64_t kMaxPositions = int64_t{1} << 30;
  return config.count("max_position_embeddings", fallback, kMaxPositions);
}

int64_t read_patch_size(const JsonObject& config, std::optional<int64_t> fallback) {
  constexpr int64_t kMaxPatchSize = 256;
  return config.count("patch_size", fallback, kMaxPatchSize);
}

int64_t read_side(const JsonObject& config, std::string_view key, int64_t fallback) {
  constexpr int64_t kMaxSide = 4096;
  const std::vector<int64_t> sides = config.list<int64_t>(key);
  if (sides.empty()) return fallback;
  if (sides.front() != sides.back() || sides.front() < 1 || sides.front() > kMaxSide) {
    config.reject(key, fmt::format("must be a square of at most {} pixels", kMaxSide));
  }
  return sides.front();
}

Activation read_activation(const JsonObject& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.get(key, std::string(fallback));
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::gelu_tanh;
  if (name == "gelu") return Activation::gelu;
  if (name == "quick_gelu") return Activation::quick_gelu;
  config.reject(
      key,
      fmt::format("is {}, which is not supported (silu, gelu, gelu_pytorch_tanh and quick_gelu are)", name));
}

std::array<float, 3> read_channels(const JsonObject& object, std::string_view key,
                                   std::array<float, 3> fallback) {
  std::vector<double> given = object.list<double>(key);
  if (given.empty()) return fallback;
  if (given.size() == 1) given = {given[0], given[0], given[0]};
  if (given.size() != fallback.size()) object.reject(key, "must have three numbers");
  return {static_cast<float>(given[0]), static_cast<float>(given[1]), static_cast<float>(given[2])};
}

std::optional<std::vector<bool>> read_layers_of_type(const JsonObject& config, std::string_view type,
                                                     int64_t layer_count) {
  constexpr std::string_view kKey = "layer_types";
  if (!config.has(kKey)) return std::nullopt;
  std::vector<bool> is_of_type;
  for (std::string& listed : config.list<std::string>(kKey)) {
    // transformers still reads these two earlier names.
    if (listed == "attention") listed = "full_attention";
    if (listed == "mamba") listed = "linear_attention";
    if (listed != type && listed != "full_attention") {
      config.reject(kKey, fmt::format("holds {}, which is not supported", listed));
    }
    is_of_type.push_back(listed == type);
  }
  if (std::ssize(is_of_type) < layer_count) {
    config.reject(kKey, fmt::format("has {} entries for {} layers", is_of_type.size(), layer_count));
  }
  return is_of_type;
}

int64_t read_feature_block(const JsonObject& config, std::string_view key, int64_t block_count) {
  const std::vector<int64_t> listed = config.list<int64_t>(key);
  const int64_t layer = listed.empty() ? -1 : listed.front();
  if (listed.size() > 1 || layer == 0 || layer < -block_count || layer > block_count) {
    config.reject(key, fmt::format("must name one of the vision encoder's {} blocks", block_count));
  }
  return layer < 0 ? block_count + layer : layer - 1;
}

void refuse_general_settings(const JsonObject& config) {
  for (const JsonObject& part : {config, config.object(text_config_key(config))}) {
    part.require_neutral("is_causal", "true");
    part.require_neutral("is_encoder_decoder", "false");
    for (const char* key : {"attention_chunk_size", "kv_sharing_modes", "per_layer_config"}) {
      part.require_neutral(key);
    }
  }
  if (config.get<std::string>("transformers_weights", "") != kIndexFile) {
    config.require_neutral("transformers_weights", as_json_string(std::string(kSingleWeightsFile)));
  }
}

// In transformers, a rope_scaling block replaces all of rope_parameters. The block's keys win over those
// beside it, except for original_max_position_embeddings.
RopeSettings read_rope(const JsonObject& config, const RopeDefaults& defaults) {
  const bool has_scaling = !config.object("rope_scaling").keys().empty();
  const JsonObject block = config.object(has_scaling ? "rope_scaling" : "rope_parameters");
  for (const char* layer_type : {"full_attention", "sliding_attention"}) block.require_neutral(layer_type);
  const JsonObject both = block.over(config);
  const int64_t positions = read_max_positions(config, defaults.max_positions);
  constexpr std::string_view kTrained = "original_max_position_embeddings";
  return {
      .block = block,
      .theta = both.positive("rope_theta", defaults.theta),
      .rotated_part = both.positive("partial_rotary_factor", defaults.rotated_part),
      .max_position_embeddings = positions,
      .trained_length = config.positive(kTrained, block.positive(kTrained, static_cast<double>(positions)))};
}

RotarySpec whole_rotary(int64_t head_size, const RopeSettings& rope) {
  if (rope.rotated_part != 1 && rope.kind() != "proportional") {
    fail("{}: partial_rotary_factor must be 1", rope.block.origin());
  }
  return scaled_rotary(head_size, rope);
}

RotarySpec partial_rotary(int64_t head_size, const RopeSettings& rope) {
  if (rope.kind() == "proportional") rope.block.require_neutral(rope.kind_key());
  const auto width = static_cast<int64_t>(static_cast<double>(head_size) * std::min(rope.rotated_part, 2.0));
  if (width < 2 || width > head_size || width % 2 != 0) {
    rope.block.reject("partial_rotary_factor", "must leave an even number of a head's values");
  }
  return scaled_rotary(width, rope);
}

double read_grid_theta(const JsonObject& vision) {
  const RopeSettings rope = read_rope(vision, {.max_positions = 1});
  if (rope.kind() != "default") rope.block.require_neutral(rope.kind_key(), R"("axial")");
  return rope.theta;
}

HeadsSpec checked_heads(const JsonObject& config, HeadsSpec heads) {
  if (heads.query_count % heads.kv_count != 0) {
    fail("{}: {} key/value heads do not divide {} attention heads", config.origin(), heads.kv_count,
         heads.query_count);
  }
  if (heads.size < 2 || heads.size > kMaxHeadSize || heads.size % 2 != 0) {
    fail("{}: the head size is {}, but must be even and from 2 to {}", config.origin(), heads.size,
         kMaxHeadSize);
  }
  return heads;
}

HeadsSpec plain_heads(const JsonObject& config, int64_t width, int64_t count) {
  if (width % count != 0) fail("{}: {} heads do not divide a width of {}", config.origin(), count, width);
  return checked_heads(config, {count, count, width / count});
}

HeadsSpec grid_heads(const JsonObject& config, int64_t width, int64_t count) {
  const HeadsSpec heads = plain_heads(config, width, count);
  if (heads.size % 4 != 0) {
    fail("{}: the vision encoder's head size is {}, but must be a multiple of 4", config.origin(),
         heads.size);
  }
  return heads;
}

LinearSpec separate_query_key_value(const TableScope& attention, const HeadsSpec& heads, int64_t inputs,
                                    Bias bias) {
  return fuse({attention.split_outputs("q_proj", {heads.queries()}, inputs, bias),
               attention.split_outputs("k_proj", {heads.keys()}, inputs, bias),
               attention.split_outputs("v_proj", {heads.keys()}, inputs, bias)});
}

AttentionSpec standard_attention(const TableScope& layer, const HeadsSpec& heads, int64_t hidden_size,
                                 Bias input_bias, Bias output_bias) {
  return {
      .heads = heads,
      .query_key_value = separate_query_key_value(layer.inside("self_attn."), heads, hidden_size, input_bias),
      .output = layer.split_inputs("self_attn.o_proj", hidden_size, heads.queries(), output_bias)};
}

MlpSpec standard_mlp(const TableScope& mlp, int64_t hidden_size, int64_t width, Activation activation,
                     Bias bias) {
  const Partition inner = Partition::blocks(width);
  return {.width = inner,
          .activation = activation,
          .up = fuse({mlp.split_outputs("up_proj", {inner}, hidden_size, bias),
                      mlp.split_outputs("gate_proj", {inner}, hidden_size, bias)}),
          .down = mlp.split_inputs("down_proj", hidden_size, inner, bias)};
}

void add_embedding_and_head(const ModelSource& source, const TableScope& root, const std::string& model,
                            int64_t vocabulary, int64_t hidden_size, bool may_tie, DecoderSpec& decoder) {
  const std::string embedding = model + "embed_tokens.weight";
  const std::string nested = "language_model.";
  const std::string module =
      (model == nested + "model." ? source.prefix_of("lm_head.weight", {nested, ""}) : "") + "lm_head";
  const std::string head = module + ".weight";
  const bool stores_head = source.stores(root.full_name(head)).value_or(false);
  const bool is_tied = may_tie && !(stores_head && source.stores(root.full_name(embedding)).value_or(false));
  const TableScope input = root.at({is_tied ? Site::input_and_output : Site::input});
  decoder.embeddings.push_back(
      input.embedding(is_tied && stores_head ? head : embedding, {vocabulary, hidden_size}));
  decoder.head =
      is_tied
          ? LinearSpec{.weights = decoder.embeddings}
          : root.at({Site::output}).split_outputs(module, {Partition::vocabulary(vocabulary)}, hidden_size);
}

}  // namespace shoal
