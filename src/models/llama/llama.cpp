#include "models/llama/llama.h"

#include <fmt/format.h>

#include "layers/decoder.h"
#include "layers/rotary.h"
#include "models/shared/config_keys.h"

namespace shoal {
namespace {

constexpr int64_t kDefaultWindow = 4096;

// What transformers assumes for each model_type.
struct Dialect {
  std::optional<int64_t> kv_heads;   // when the key is absent; null always means one per query head
  std::optional<int64_t> head_size;  // when the key is absent; else the hidden size over the heads
  int64_t max_positions = 2048;
  Bias input_bias = Bias::without;
  Bias output_bias = Bias::without;
  Bias mlp_bias = Bias::without;
  bool has_head_norms = false;
};

// transformers loads a Mistral with layer_types as a Ministral, and saves it so.
bool is_mistral(const std::string& type) { return type == "mistral" || type == "ministral"; }

Dialect dialect_of(const std::string& type, const JsonObject& config) {
  const Bias attention_bias = bias_if(config.get("attention_bias", false));
  if (is_mistral(type)) return {.kv_heads = 8, .max_positions = 131072};
  if (type == "qwen2") return {.kv_heads = 32, .max_positions = 32768, .input_bias = Bias::with};
  if (type == "qwen3") {
    return {.kv_heads = 32,
            .head_size = 128,
            .max_positions = 32768,
            .input_bias = attention_bias,
            .output_bias = attention_bias,
            .has_head_norms = true};
  }
  return {.input_bias = attention_bias,
          .output_bias = attention_bias,
          .mlp_bias = bias_if(config.get("mlp_bias", false))};
}

HeadsSpec read_heads(const JsonObject& config, const Dialect& dialect, int64_t hidden_size) {
  const int64_t count = config.count("num_attention_heads");
  const auto read = [&](std::string_view key, std::optional<int64_t> if_absent, int64_t otherwise) {
    return config.count(key, config.is_null(key) ? otherwise : if_absent.value_or(otherwise));
  };
  return checked_heads(config, {count, read("num_key_value_heads", dialect.kv_heads, count),
                                read("head_dim", dialect.head_size, hidden_size / count)});
}

// Per layer; 0 is none.
std::vector<int64_t> read_windows(const std::string& type, const JsonObject& config, int64_t layer_count) {
  const bool is_used = is_mistral(type) || (type != "llama" && config.get("use_sliding_window", false));
  const bool has_window = is_used && !config.is_null("sliding_window");
  const auto listed = read_layers_of_type(config, "sliding_attention", layer_count);
  const int64_t first_sliding = is_mistral(type) ? 0 : config.get<int64_t>("max_window_layers", 28);
  std::vector<int64_t> windows(layer_count);
  for (int64_t layer = 0; layer < layer_count; ++layer) {
    if (listed ? !(*listed)[layer] : !has_window || layer < first_sliding) continue;
    if (!has_window) {
      config.reject("layer_types",
                    fmt::format("holds sliding_attention, but this {} has no sliding_window in use", type));
    }
    windows[layer] = config.count("sliding_window", kDefaultWindow);
  }
  return windows;
}

std::unique_ptr<Model> describe_llama(const ModelSource& source) {
  const JsonObject& config = source.config;
  const auto type = config.required<std::string>("model_type");
  // A model that was saved without its head has no prefix.
  const std::string prefix = source.prefix_of("norm.weight", {"model.", ""});
  LlamaDecoder text =
      describe_llama_decoder(source, config, type, prefix, config.get("tie_word_embeddings", false));
  return std::make_unique<Model>(std::move(text.description), std::move(text.decoder));
}

}  // namespace

LlamaDecoder describe_llama_decoder(const ModelSource& source, const JsonObject& config,
                                    const std::string& type, const std::string& prefix, bool may_tie) {
  const Dialect dialect = dialect_of(type, config);
  const int64_t hidden = config.count("hidden_size");
  const int64_t mlp_width = config.count("intermediate_size");
  const RopeSettings rope = read_rope(config, {dialect.max_positions});
  const double epsilon = config.positive("rms_norm_eps", 1e-6);
  const Activation activation = read_activation(config, "hidden_act", "silu");
  const HeadsSpec heads = read_heads(config, dialect, hidden);

  TensorTable table;
  DecoderSpec decoder = {.rotaries = {whole_rotary(heads.size, rope)}};
  add_embedding_and_head(source, {table, ""}, prefix, config.count("vocab_size"), hidden, may_tie, decoder);
  for (const int64_t window : read_windows(type, config, read_layer_count(config))) {
    const int64_t index = std::ssize(decoder.layers);
    const TableScope scope(table, fmt::format("{}layers.{}.", prefix, index), Site::in_layer(index));
    DecoderLayerSpec layer = {
        .attention_norm = scope.rms_norm("input_layernorm", hidden, epsilon),
        .attention = standard_attention(scope, heads, hidden, dialect.input_bias, dialect.output_bias),
        .mlp_norm = scope.rms_norm("post_attention_layernorm", hidden, epsilon),
        .mlp = standard_mlp(scope.inside("mlp."), hidden, mlp_width, activation, dialect.mlp_bias)};
    auto& attention = std::get<AttentionSpec>(layer.attention);
    attention.window = window;
    if (dialect.has_head_norms) {
      attention.query_norm = scope.rms_norm("self_attn.q_norm", heads.size, epsilon);
      attention.key_norm = scope.rms_norm("self_attn.k_norm", heads.size, epsilon);
    }
    decoder.layers.push_back(std::move(layer));
  }
  decoder.final_norm = TableScope(table, prefix, {Site::output}).rms_norm("norm", hidden, epsilon);
  return {describe_decoder(type, std::move(table), decoder, rope.context()), decoder};
}

Family llama_family() {
  return {.model_types = {"llama", "ministral", "mistral", "qwen2", "qwen3"}, .describe = describe_llama};
}

}  // namespace shoal
