#include "layers/decoder.h"

#include <fmt/format.h>

#include <cmath>

#include "layers/rotary.h"
#include "models/gemma3/gemma3.h"

namespace shoal::gemma3 {
namespace {

constexpr size_t kGlobalRotary = 0;
constexpr size_t kLocalRotary = 1;

// transformers 5's key wins over transformers 4's.
std::vector<bool> read_local_layers(const JsonObject& config, int64_t layer_count) {
  std::vector<bool> is_local(layer_count);
  const int64_t period = config.count("sliding_window_pattern", 6);
  const std::optional<std::vector<bool>> listed =
      read_layers_of_type(config, "sliding_attention", layer_count);
  for (int64_t layer = 0; layer < layer_count; ++layer) {
    is_local[layer] = listed ? (*listed)[layer] : (layer + 1) % period != 0;
  }
  return is_local;
}

// Each kind of layer has its own block. The older keys fill in what that lacks, but rope_scaling wins.
RopeSettings read_layer_rope(const JsonObject& config, bool is_local) {
  const JsonObject blocks = config.object("rope_parameters");
  if (!blocks.keys().empty() && !blocks.has("full_attention") && !blocks.has("sliding_attention")) {
    config.reject("rope_parameters", "must hold a block each for full_attention and sliding_attention");
  }
  const JsonObject scaling = config.object("rope_scaling");
  // transformers 4 obeys the older key here, and transformers 5 ignores it.
  if (!scaling.has("rope_type") && scaling.get<std::string>("type", "default") != "default") {
    scaling.reject("type",
                   "is read differently by the versions of transformers; write rope_type in its place");
  }
  JsonObject block = blocks.object(is_local ? "sliding_attention" : "full_attention");
  if (!is_local && config.has("rope_scaling")) block = scaling.over(block);
  const double theta =
      is_local ? config.positive("rope_local_base_freq", 1e4) : config.positive("rope_theta", 1e6);
  const int64_t positions = read_max_positions(config, 131072);
  return {
      .block = block,
      .theta = block.positive("rope_theta", theta),
      .rotated_part = block.over(config).positive("partial_rotary_factor", 1),
      .max_position_embeddings = positions,
      .trained_length = block.positive("original_max_position_embeddings", static_cast<double>(positions))};
}

}  // namespace

TextDecoder describe_text(const ModelSource& source, const JsonObject& config, const std::string& prefix) {
  if (config.get("use_bidirectional_attention", false)) {
    config.reject("use_bidirectional_attention", "marks an embedding model, which cannot generate text");
  }
  const int64_t hidden = config.count("hidden_size", 2304);
  const int64_t mlp_width = config.count("intermediate_size", 9216);
  const RopeSettings global_rope = read_layer_rope(config, /*is_local=*/false);
  const double epsilon = config.positive("rms_norm_eps", 1e-6);
  const Bias bias = bias_if(config.get("attention_bias", false));
  const Activation activation = read_activation(config, "hidden_activation", "gelu_pytorch_tanh");
  const HeadsSpec heads = checked_heads(
      config, {config.count("num_attention_heads", 8), config.count("num_key_value_heads", 4),
               config.count("head_dim", 256), 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256))});

  TensorTable table;
  DecoderSpec decoder = {.embedding_scale = std::sqrt(static_cast<float>(hidden)),
                         .rotaries = {whole_rotary(heads.size, global_rope),
                                      whole_rotary(heads.size, read_layer_rope(config, /*is_local=*/true))}};
  if (config.has("final_logit_softcapping")) {
    decoder.logit_cap = static_cast<float>(config.positive("final_logit_softcapping"));
  }
  add_embedding_and_head(source, {table, ""}, prefix, config.count("vocab_size", 262208), hidden,
                         source.config.get("tie_word_embeddings", true), decoder);
  for (const bool is_local : read_local_layers(config, read_layer_count(config, 26))) {
    const int64_t index = std::ssize(decoder.layers);
    const TableScope scope(table, fmt::format("{}layers.{}.", prefix, index), Site::in_layer(index));
    const auto norm = [&](const char* module, int64_t width) {
      return scope.rms_norm(module, width, epsilon, kNormOffset);
    };
    DecoderLayerSpec layer = {
        .attention_norm = norm("input_layernorm", hidden),
        .attention = standard_attention(scope, heads, hidden, bias, bias),
        .attention_output_norm = norm("post_attention_layernorm", hidden),
        .mlp_norm = norm("pre_feedforward_layernorm", hidden),
        .mlp = standard_mlp(scope.inside("mlp."), hidden, mlp_width, activation, Bias::without),
        .mlp_output_norm = norm("post_feedforward_layernorm", hidden)};
    auto& attention = std::get<AttentionSpec>(layer.attention);
    attention.query_norm = norm("self_attn.q_norm", heads.size);
    attention.key_norm = norm("self_attn.k_norm", heads.size);
    attention.window = is_local ? config.count("sliding_window", 4096) : 0;
    attention.rotary = is_local ? kLocalRotary : kGlobalRotary;
    decoder.layers.push_back(std::move(layer));
  }
  decoder.final_norm =
      TableScope(table, prefix, {Site::output}).rms_norm("norm", hidden, epsilon, kNormOffset);
  return {describe_decoder("gemma3_text", std::move(table), decoder, global_rope.context()), decoder};
}

}  // namespace shoal::gemma3
