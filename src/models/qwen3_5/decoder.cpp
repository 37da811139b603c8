#include "layers/rotary.h"
#include "models/qwen3_5/qwen3_5.h"
#include "models/shared/config_keys.h"
#include "models/shared/mrope.h"

namespace shoal::qwen3_5 {
namespace {

constexpr float kNormOffset = 1;  // all weights but the delta rule's are stored less one

RopeSettings rope_of(const JsonObject& text) {
  return read_rope(text, {.max_positions = 32768, .rotated_part = 0.25});
}

std::vector<bool> read_linear_layers(const JsonObject& text) {
  const int64_t count = read_layer_count(text, 32);
  const auto listed = read_layers_of_type(text, "linear_attention", count);
  std::vector<bool> is_linear(count);
  for (int64_t layer = 0; layer < count; ++layer) {
    is_linear[layer] =
        listed ? (*listed)[layer] : (layer + 1) % text.count("full_attention_interval", 4) != 0;
  }
  return is_linear;
}

AttentionSpec describe_attention(const TableScope& scope, const HeadsSpec& heads, int64_t hidden, Bias bias,
                                 double epsilon) {
  return {.heads = heads,
          .query_key_value = fuse({scope.split_outputs("k_proj", {heads.keys()}, hidden, bias),
                                   scope.split_outputs("v_proj", {heads.keys()}, hidden, bias)}),
          .gated_query = scope.split_outputs("q_proj", {heads.queries().times(2)}, hidden, bias),
          .output = scope.split_inputs("o_proj", hidden, heads.queries(), bias),
          .query_norm = scope.rms_norm("q_norm", heads.size, epsilon, kNormOffset),
          .key_norm = scope.rms_norm("k_norm", heads.size, epsilon, kNormOffset)};
}

DeltaRuleSpec describe_delta_rule(const TableScope& scope, const JsonObject& text, int64_t hidden,
                                  double epsilon) {
  const int64_t key_count = text.count("linear_num_key_heads", 16);
  const int64_t value_count = text.count("linear_num_value_heads", 32);
  if (value_count % key_count != 0) {
    text.reject("linear_num_value_heads", "must be a multiple of linear_num_key_heads");
  }
  DeltaRuleSpec spec = {.key_count = key_count,
                        .group = value_count / key_count,
                        .key_size = text.count("linear_key_head_dim", 128, kMaxDeltaHeadSize),
                        .value_size = text.count("linear_value_head_dim", 128, kMaxDeltaHeadSize),
                        .taps = text.count("linear_conv_kernel_dim", 4, kMaxConvolutionTaps)};
  const std::vector<Partition> channels = {spec.keys(), spec.keys(), spec.values()};
  spec.input = fuse({scope.split_outputs("in_proj_qkv", channels, hidden),
                     scope.split_outputs("in_proj_z", {spec.values()}, hidden),
                     scope.split_outputs("in_proj_b", {spec.value_heads()}, hidden),
                     scope.split_outputs("in_proj_a", {spec.value_heads()}, hidden)});
  spec.convolution = scope.split_floats(
      "conv1d.weight", {(2 * spec.keys().size) + spec.values().size, 1, spec.taps}, channels);
  spec.log_rates = scope.split_floats("A_log", {value_count}, {spec.value_heads()});
  spec.decay_biases = scope.split_floats("dt_bias", {value_count}, {spec.value_heads()});
  spec.norm = scope.rms_norm("norm", spec.value_size, epsilon);
  spec.output = scope.split_inputs("out_proj", hidden, spec.values());
  return spec;
}

}  // namespace

int64_t max_positions_of(const JsonObject& text) { return rope_of(text).context(); }

DecoderSpec describe_layers(const JsonObject& text, const TableScope& model,
                            const FeedForwardMaker& feed_forward) {
  const int64_t hidden = text.count("hidden_size", 4096);
  const double epsilon = text.positive("rms_norm_eps", 1e-6);
  const HeadsSpec heads =
      checked_heads(text, {text.count("num_attention_heads", 16), text.count("num_key_value_heads", 4),
                           text.count("head_dim", 256)});
  if (read_activation(text, "hidden_act", "silu") != Activation::silu) {
    text.reject("hidden_act", "must be silu");
  }

  const RopeSettings rope = rope_of(text);
  DecoderSpec decoder = {.rotaries = {interleaved(partial_rotary(heads.size, rope), rope, {11, 11, 10})}};
  for (const bool is_linear : read_linear_layers(text)) {
    const int64_t index = std::ssize(decoder.layers);
    const TableScope scope = model.inside(fmt::format("layers.{}.", index)).at(Site::in_layer(index));
    DecoderLayerSpec& layer = decoder.layers.emplace_back();
    layer.attention_norm = scope.rms_norm("input_layernorm", hidden, epsilon, kNormOffset);
    if (is_linear) {
      layer.attention = describe_delta_rule(scope.inside("linear_attn."), text, hidden, epsilon);
    } else {
      layer.attention = describe_attention(scope.inside("self_attn."), heads, hidden,
                                           bias_if(text.get("attention_bias", false)), epsilon);
    }
    layer.mlp_norm = scope.rms_norm("post_attention_layernorm", hidden, epsilon, kNormOffset);
    layer.mlp = feed_forward
                    ? feed_forward(scope)
                    : standard_mlp(scope.inside("mlp."), hidden, text.count("intermediate_size", 12288),
                                   Activation::silu, Bias::without);
  }
  decoder.final_norm = model.at({Site::output}).rms_norm("norm", hidden, epsilon, kNormOffset);
  return decoder;
}

}  // namespace shoal::qwen3_5
