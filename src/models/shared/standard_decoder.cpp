#include "models/shared/standard_decoder.h"

#include "layers/decoder.h"

namespace shoal {
namespace {

HeadsSpec read_standard_heads(const JsonObject& config, const Dialect& dialect, int64_t hidden_size) {
  const int64_t count = config.count("num_attention_heads");
  const auto read = [&](std::string_view key, std::optional<int64_t> if_absent, int64_t otherwise) {
    return config.count(key, config.is_null(key) ? otherwise : if_absent.value_or(otherwise));
  };
  return checked_heads(config, {count, read("num_key_value_heads", dialect.kv_heads, count),
                                read("head_dim", dialect.head_size, hidden_size / count)});
}

RotarySpec read_standard_rotary(const Dialect& dialect, int64_t head_size, const RopeSettings& rope) {
  if (dialect.rotary) return dialect.rotary(head_size, rope);
  return dialect.rope.rotated_part < 1 ? partial_rotary(head_size, rope) : whole_rotary(head_size, rope);
}

AttentionSpec fused_attention(const TableScope& layer, const HeadsSpec& heads, int64_t hidden_size) {
  return {.heads = heads,
          .query_key_value = layer.split_outputs("self_attn.qkv_proj",
                                                 {heads.queries(), heads.keys(), heads.keys()}, hidden_size),
          .output = layer.split_inputs("self_attn.o_proj", hidden_size, heads.queries())};
}

}  // namespace

FeedForwardMaker dense_mlp(const JsonObject& config, Bias bias) {
  return [=](const TableScope& layer) {
    return standard_mlp(layer.inside("mlp."), config.count("hidden_size"), config.count("intermediate_size"),
                        read_activation(config, "hidden_act", "silu"), bias);
  };
}

TextDecoder describe_standard_decoder(const ModelSource& source, const JsonObject& config,
                                      const Dialect& dialect, const std::string& prefix, bool may_tie) {
  const int64_t hidden = config.count("hidden_size");
  const RopeSettings rope = read_rope(config, dialect.rope);
  const double epsilon = config.positive("rms_norm_eps", dialect.epsilon);
  const HeadsSpec heads = read_standard_heads(config, dialect, hidden);

  TensorTable table;
  DecoderSpec decoder = {.rotaries = {read_standard_rotary(dialect, heads.size, rope)}};
  add_embedding_and_head(source, {table, ""}, prefix, config.count("vocab_size"), hidden, may_tie, decoder);
  for (int64_t index = 0; index < read_layer_count(config); ++index) {
    const TableScope scope(table, fmt::format("{}layers.{}.", prefix, index), Site::in_layer(index));
    DecoderLayerSpec layer = {
        .attention_norm = scope.rms_norm("input_layernorm", hidden, epsilon),
        .attention = dialect.has_fused_input
                         ? fused_attention(scope, heads, hidden)
                         : standard_attention(scope, heads, hidden, dialect.input_bias, dialect.output_bias),
        .mlp_norm = scope.rms_norm("post_attention_layernorm", hidden, epsilon),
        .mlp = dialect.feed_forward(scope)};
    auto& attention = std::get<AttentionSpec>(layer.attention);
    if (dialect.window) attention.window = dialect.window(index);
    if (dialect.has_head_norms) {
      attention.query_norm = scope.rms_norm("self_attn.q_norm", heads.size, epsilon);
      attention.key_norm = scope.rms_norm("self_attn.k_norm", heads.size, epsilon);
    }
    if (dialect.has_sinks) {
      attention.sinks = scope.split_floats("self_attn.sinks", {heads.query_count},
                                           {Partition::heads(heads.query_count, 1)});
    }
    decoder.layers.push_back(std::move(layer));
  }
  decoder.final_norm = TableScope(table, prefix, {Site::output}).rms_norm("norm", hidden, epsilon);
  return {
      describe_decoder(config.get<std::string>("model_type", ""), std::move(table), decoder, rope.context()),
      decoder};
}

TextDecoder describe_text_decoder(const ModelSource& source, const Dialect& dialect) {
  // A model that was saved without its head has no prefix.
  return describe_standard_decoder(source, source.config, dialect,
                                   source.prefix_of("norm.weight", {"model.", ""}),
                                   source.config.get("tie_word_embeddings", false));
}

std::unique_ptr<Model> text_model(TextDecoder text) {
  return std::make_unique<Model>(std::move(text.description), std::move(text.decoder));
}

std::function<int64_t(int64_t)> read_windows(const JsonObject& config, std::optional<int64_t> window,
                                             const std::function<bool(int64_t)>& usually_slides) {
  const auto listed = read_layers_of_type(config, "sliding_attention", read_layer_count(config));
  return [=](int64_t layer) -> int64_t {
    if (!listed) return usually_slides(layer) ? window.value_or(0) : 0;
    if (!(*listed)[layer]) return 0;
    if (window) return *window;
    config.reject("layer_types",
                  fmt::format("holds sliding_attention, but this {} has no sliding_window in use",
                              config.get<std::string>("model_type", "model")));
  };
}

std::optional<int64_t> read_window_size(const JsonObject& config, int64_t fallback) {
  if (config.is_null("sliding_window")) return std::nullopt;
  return config.count("sliding_window", fallback);
}

}  // namespace shoal
