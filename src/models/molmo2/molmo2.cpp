#include "models/molmo2/molmo2.h"

#include <algorithm>
#include <utility>

#include "layers/decoder.h"
#include "models/molmo/molmo.h"
#include "models/molmo2/prompt.h"
#include "models/molmo2/vision.h"

namespace shoal {
namespace molmo2 {
namespace {

constexpr const char* kTransformer = "model.transformer.";

// What transformers calls a published tensor, or its parts.
std::vector<std::string> module_names_of(const std::string& published) {
  const std::string name = renamed(published, {{"image_vit.transformer.resblocks.", "image_vit.layers."},
                                               {"vision_backbone.image_vit.", "vision_tower."},
                                               {"vision_backbone.", "multi_modal_projector."},
                                               {"transformer.blocks.", "language_model.layers."},
                                               {"transformer.ln_f.", "language_model.norm."},
                                               {".attention.", ".self_attn."},
                                               {".wq.", ".q_proj."},
                                               {".wk.", ".k_proj."},
                                               {".wv.", ".v_proj."},
                                               {".wo.", ".o_proj."},
                                               {"feed_forward.w", "mlp.fc"},
                                               {".w1.", ".gate_proj."},
                                               {".w2.", ".down_proj."},
                                               {".w3.", ".up_proj."},
                                               {"attention_norm", "layer_norm1"},
                                               {"ffn_norm", "layer_norm2"},
                                               {"attn_norm", "input_layernorm"},
                                               {"ff_norm", "post_attention_layernorm"},
                                               {"attn_out", "o_proj"},
                                               {"ff_out", "down_proj"}});
  const auto part = [&](std::string_view module) {
    return renamed(name, {{"att_proj", module}, {"ff_proj", module}});
  };
  if (name.find("att_proj") != std::string::npos) return {part("q_proj"), part("k_proj"), part("v_proj")};
  if (name.find("ff_proj") != std::string::npos) return {part("up_proj"), part("gate_proj")};
  return {name};
}

// `is_fused` as the published checkpoints are.
DecoderLayerSpec describe_layer(const TableScope& scope, const JsonObject& text, bool is_fused) {
  const int64_t hidden = text.count("hidden_size", 4096);
  const double epsilon = text.positive("layer_norm_eps", text.positive("rms_norm_eps", 1e-6));
  const HeadsSpec heads =
      checked_heads(text, {text.count("num_attention_heads", 32), text.count("num_key_value_heads", 8),
                           text.count("head_dim", 128)});
  const Bias bias = bias_if(text.get("qkv_bias", text.get("attention_bias", false)));
  const TableScope self_attn = scope.inside("self_attn.");
  AttentionSpec attention = {
      .heads = heads,
      .query_key_value = is_fused
                             ? self_attn.split_outputs(
                                   "att_proj", {heads.queries(), heads.keys(), heads.keys()}, hidden, bias)
                             : separate_query_key_value(self_attn, heads, hidden, bias),
      .output = self_attn.split_inputs("attn_out", hidden, heads.queries())};
  if (text.get<std::string>("qk_norm_type", "qwen3") == "olmo") {
    attention.wide_norms = self_attn.wide_norms(heads, epsilon);
  } else {
    text.require_neutral("qk_norm_type", R"("qwen3")");
    attention.query_norm = self_attn.rms_norm("q_norm", heads.size, epsilon);
    attention.key_norm = self_attn.rms_norm("k_norm", heads.size, epsilon);
  }
  const Partition width = Partition::blocks(text.count("intermediate_size", 12288));
  const TableScope mlp = scope.inside("mlp.");
  DecoderLayerSpec layer = {
      .attention_norm = scope.rms_norm("attn_norm", hidden, epsilon),
      .attention = attention,
      .mlp_norm = scope.rms_norm("ff_norm", hidden, epsilon),
      .mlp = MlpSpec{.width = width,
                     .activation = read_activation(text, "hidden_act", "silu"),
                     .up = is_fused ? mlp.split_outputs("ff_proj", {width, width}, hidden)
                                    : fuse({mlp.split_outputs("up_proj", {width}, hidden),
                                            mlp.split_outputs("gate_proj", {width}, hidden)}),
                     .down = mlp.split_inputs("ff_out", hidden, width)}};
  if (text.get("norm_after", false)) layer.move_norms_to_outputs();
  return layer;
}

std::vector<TensorId> describe_embeddings(const ModelSource& source, const TableScope& root,
                                          const Shape& whole, int64_t vocabulary, bool is_published) {
  if (!is_published) return {root.embedding("model.language_model.embed_tokens.weight", whole)};
  // The second table starts after the vocabulary, but transformers saves the two as halves.
  const TableScope scope = root.inside(kTransformer);
  const Shape half = {ceil_div(whole[0], 2), whole[1]};
  const int64_t first = source.shape_of(scope.full_name("wte.embedding")) == half ? half[0] : vocabulary;
  return {scope.embedding("wte.embedding", {first, whole[1]}),
          scope.embedding("wte.new_embedding", {whole[0] - first, whole[1]})};
}

TextDecoder describe_text(const ModelSource& source, bool is_published) {
  const JsonObject text = source.config.object("text_config");
  const int64_t hidden = text.count("hidden_size", 4096);
  const int64_t vocabulary = text.count("vocab_size", 151936);
  const auto added =
      text.get<int64_t>("additional_vocab_size", 128) == 0 ? 0 : text.count("additional_vocab_size", 128);
  const int64_t head_size = text.count("head_dim", 128, kMaxHeadSize);
  const RopeSettings rope = read_rope(text, {.max_positions = 36864});
  TensorTable table;
  const TableScope input(table, "");
  const TableScope output = input.at({Site::output});
  DecoderSpec decoder = {
      .embeddings =
          describe_embeddings(source, input, {vocabulary + added, hidden}, vocabulary, is_published),
      .rotaries = {whole_rotary(head_size, rope), plain_rotary(head_size, rope.theta)},
      .final_norm =
          output.inside(kTransformer)
              .rms_norm("ln_f", hidden, text.positive("layer_norm_eps", text.positive("rms_norm_eps", 1e-6))),
      .head = output.split_outputs("lm_head", {Partition::vocabulary(vocabulary)}, hidden)};
  const std::vector<int64_t> scaled = text.list<int64_t>("rope_scaling_layers");
  for (int64_t index = 0; index < read_layer_count(text, 36); ++index) {
    const TableScope scope(table, fmt::format("{}blocks.{}.", kTransformer, index), Site::in_layer(index));
    decoder.layers.push_back(describe_layer(scope, text, is_published));
    const bool is_scaled = !text.has("rope_scaling_layers") || std::ranges::count(scaled, index) > 0;
    std::get<AttentionSpec>(decoder.layers.back().attention).rotary = is_scaled ? 0 : 1;
  }
  return {describe_decoder("molmo2", std::move(table), decoder, rope.context()), decoder};
}

std::unique_ptr<Model> describe(const ModelSource& source) {
  const bool is_published = !source.stores("model.language_model.norm.weight").value_or(false);
  TextDecoder text = describe_text(source, is_published);
  const VisionSpec vision = describe_vision(source, text.description);
  for (TensorSpec& tensor : text.description.tensors) {
    tensor.module_names = module_names_of(tensor.name);
    if (!is_published) tensor.name = tensor.module_names.front();
  }
  VisionParts parts = describe_prompts(source, vision.cropper, text.description);
  parts.load_encoder = [=](Loader& loader) { return load_vision(vision, loader); };
  return vision_language_model(source, std::move(text), std::move(parts));
}

}  // namespace
}  // namespace molmo2

Family molmo2_family() {
  return {
      .model_types = {"molmo2"}, .describe = molmo2::describe, .engine_options = {molmo::max_crops_option()}};
}

}  // namespace shoal
