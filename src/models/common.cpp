#include "models/common.h"

#include "core/error.h"

namespace shoal {

int64_t read_layer_count(const JsonObject& config, std::optional<int64_t> fallback) {
  constexpr int64_t kMaxLayers = 1024;
  return config.count("num_hidden_layers", fallback, kMaxLayers);
}

int64_t read_max_positions(const JsonObject& config, int64_t fallback) {
  constexpr int64_t kMaxPositions = int64_t{1} << 30;
  return config.count("max_position_embeddings", fallback, kMaxPositions);
}

Activation read_activation(const JsonObject& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.get(key, std::string(fallback));
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::gelu_tanh;
  if (name == "quick_gelu") return Activation::quick_gelu;
  config.reject(
      key, fmt::format("is {}, which is not supported (silu, gelu_pytorch_tanh and quick_gelu are)", name));
}

std::optional<std::vector<bool>> read_sliding_layers(const JsonObject& config, int64_t layer_count) {
  constexpr std::string_view kKey = "layer_types";
  if (!config.has(kKey)) return std::nullopt;
  std::vector<bool> is_sliding;
  for (const std::string& type : config.list<std::string>(kKey)) {
    if (type != "sliding_attention" && type != "full_attention") {
      config.reject(kKey, fmt::format("holds {}, which is not supported", type));
    }
    is_sliding.push_back(type == "sliding_attention");
  }
  if (std::ssize(is_sliding) < layer_count) {
    config.reject(kKey, fmt::format("has {} entries for {} layers", is_sliding.size(), layer_count));
  }
  return is_sliding;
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

AttentionSpec standard_attention(const TableScope& layer, const HeadsSpec& heads, int64_t hidden_size,
                                 Bias input_bias, Bias output_bias) {
  return {.heads = heads,
          .query_key_value =
              fuse({layer.split_outputs("self_attn.q_proj", {heads.queries()}, hidden_size, input_bias),
                    layer.split_outputs("self_attn.k_proj", {heads.keys()}, hidden_size, input_bias),
                    layer.split_outputs("self_attn.v_proj", {heads.keys()}, hidden_size, input_bias)}),
          .output = layer.split_inputs("self_attn.o_proj", hidden_size, heads.queries(), output_bias)};
}

MlpSpec standard_mlp(const TableScope& layer, int64_t hidden_size, int64_t width, Activation activation,
                     Bias bias) {
  const Partition inner = Partition::blocks(width);
  return {.width = inner,
          .activation = activation,
          .up = fuse({layer.split_outputs("mlp.up_proj", {inner}, hidden_size, bias),
                      layer.split_outputs("mlp.gate_proj", {inner}, hidden_size, bias)}),
          .down = layer.split_inputs("mlp.down_proj", hidden_size, inner, bias)};
}

void add_embedding_and_head(TensorTable& table, int64_t vocabulary, int64_t hidden_size, bool is_tied,
                            DecoderSpec& decoder) {
  const TableScope input(table, "model.", {is_tied ? Site::input_and_output : Site::input});
  decoder.embeddings = {input.embedding("embed_tokens.weight", vocabulary, hidden_size)};
  const TableScope output(table, "", {Site::output});
  decoder.head = is_tied ? LinearSpec{.weights = decoder.embeddings}
                         : output.split_outputs("lm_head", {Partition::singly(vocabulary)}, hidden_size);
}

}  // namespace shoal
