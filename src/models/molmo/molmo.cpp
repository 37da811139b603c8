#include "models/molmo/molmo.h"

#include <fmt/format.h>

#include "layers/decoder.h"
#include "layers/rotary.h"
#include "models/molmo/config.h"
#include "models/molmo/prompt.h"
#include "models/molmo/vision.h"

namespace shoal {
namespace molmo {
namespace {

constexpr int64_t kExtraEmbeddings = 128;

DecoderLayerSpec describe_layer(const TableScope& scope, const Config& config) {
  const int64_t hidden = config.hidden_size;
  const HeadsSpec& heads = config.heads;
  const Partition inner = Partition::blocks(config.mlp_width);
  DecoderLayerSpec layer = {
      .attention_norm = scope.rms_norm("attn_norm", hidden, config.epsilon),
      .attention = AttentionSpec{.heads = heads,
                                 .query_key_value = scope.split_outputs(
                                     "att_proj", {heads.queries(), heads.keys(), heads.keys()}, hidden,
                                     config.query_key_value_bias),
                                 .output = scope.split_inputs("attn_out", hidden, heads.queries())},
      .mlp_norm = scope.rms_norm("ff_norm", hidden, config.epsilon),
      .mlp = MlpSpec{.width = inner,
                     .up = scope.split_outputs("ff_proj", {inner, inner}, hidden),
                     .down = scope.split_inputs("ff_out", hidden, inner)}};
  if (config.has_wide_norms) {
    std::get<AttentionSpec>(layer.attention).wide_norms = scope.wide_norms(heads, config.epsilon);
  }
  if (config.norms_outputs) layer.move_norms_to_outputs();
  return layer;
}

DecoderSpec describe_transformer(const Config& config, TensorTable& table) {
  const std::string prefix = "model.transformer.";
  const TableScope input(table, prefix, {Site::input});
  const TableScope output(table, prefix, {Site::output});
  DecoderSpec decoder = {
      .embeddings = {input.embedding("wte.embedding", {config.vocabulary_size, config.hidden_size}),
                     input.embedding("wte.new_embedding", {kExtraEmbeddings, config.hidden_size})},
      .rotaries = {plain_rotary(config.heads.size, config.rope_theta)},
      .final_norm = output.rms_norm("ln_f", config.hidden_size, config.epsilon),
      .head = output.split_outputs("ff_out", {Partition::vocabulary(config.vocabulary_size)},
                                   config.hidden_size)};
  for (int64_t index = 0; index < config.layer_count; ++index) {
    const TableScope scope(table, fmt::format("{}blocks.{}.", prefix, index), Site::in_layer(index));
    decoder.layers.push_back(describe_layer(scope, config));
  }
  return decoder;
}

class Molmo final : public Model {
 public:
  Molmo(ModelDescription description, DecoderSpec decoder, Config config, VisionSpec vision)
      : Model(std::move(description), std::move(decoder)),
        config_(std::move(config)),
        vision_(std::move(vision)) {}

  std::unique_ptr<ImageEncoder> load_image_encoder(Loader& loader) const override {
    return load_vision(config_, vision_, loader);
  }
  std::unique_ptr<PromptFormat> prompt_format(const TextFiles& text) const override {
    return make_prompt_format(config_.crops, text);
  }
  StandInText stand_in_text() const override {
    StandInText text = Model::stand_in_text();
    for (const std::string& token : image_tokens()) text.placed[text.size++] = token;
    return text;
  }

 private:
  Config config_;
  VisionSpec vision_;
};

}  // namespace
}  // namespace molmo

namespace {

std::unique_ptr<Model> describe_molmo(const ModelSource& source) {
  const molmo::Config config = molmo::read_config(source);
  TensorTable table;
  DecoderSpec decoder = molmo::describe_transformer(config, table);
  ModelDescription description = describe_decoder("molmo", std::move(table), decoder, config.max_positions);
  molmo::VisionSpec vision = molmo::describe_vision(config, description);
  return std::make_unique<molmo::Molmo>(std::move(description), std::move(decoder), config,
                                        std::move(vision));
}

}  // namespace

Option<EngineOptions> molmo::max_crops_option() {
  return {"max_crops", &EngineOptions::max_crops, takes::integer(1, kMaxTiles),
          "For Molmo and Molmo2, the most tiles that an image is cut into (default: the checkpoint's)",
          kProcessorKwarg};
}

Family molmo_family() {
  return {
      .model_types = {"molmo"}, .describe = describe_molmo, .engine_options = {molmo::max_crops_option()}};
}

}  // namespace shoal
