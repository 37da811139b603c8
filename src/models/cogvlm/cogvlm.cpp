#include "models/cogvlm/cogvlm.h"

#include "layers/decoder.h"
#include "layers/rotary.h"
#include "models/cogvlm/experts.h"
#include "models/cogvlm/prompt.h"
#include "models/cogvlm/vision.h"
#include "models/shared/config_keys.h"

namespace shoal {
namespace cogvlm {
namespace {

constexpr double kRotaryTheta = 10000;

ExpertSpec describe_expert(const TableScope& layer, const std::string& name, const JsonObject& config,
                           const HeadsSpec& heads) {
  const int64_t hidden = heads.queries().size;
  const TableScope attention = layer.inside("self_attn." + name + "_expert_");
  return {
      attention.split_outputs("query_key_value", {heads.queries(), heads.keys(), heads.keys()}, hidden),
      attention.split_inputs("dense", hidden, heads.queries()),
      standard_mlp(layer.inside("mlp." + name + "_mlp."), hidden, config.count("intermediate_size", 11008),
                   read_activation(config, "hidden_act", "silu"), Bias::without)};
}

DecoderSpec describe_text(const ModelSource& source, const TableScope& root) {
  const JsonObject& config = source.config;
  const int64_t hidden = config.count("hidden_size", 4096);
  const HeadsSpec heads = plain_heads(config, hidden, config.count("num_attention_heads", 32));
  const double epsilon = config.positive("rms_norm_eps", 1e-6);

  DecoderSpec decoder;
  add_embedding_and_head(source, root, "model.", config.count("vocab_size", 32000), hidden,
                         config.get("tie_word_embeddings", false), decoder);
  for (int64_t index = 0; index < read_layer_count(config, 32); ++index) {
    const TableScope layer = root.inside(fmt::format("model.layers.{}.", index)).at(Site::in_layer(index));
    // The stored frequencies are rounded to 16 bits, and the model's own code uses them.
    const std::string frequencies = "self_attn.rotary_emb.inv_freq";
    RotarySpec& rotary = decoder.rotaries.emplace_back(plain_rotary(heads.size, kRotaryTheta));
    if (source.stores(layer.full_name(frequencies)).value_or(true)) {
      rotary.stored = layer.floats(frequencies, {heads.size / 2});
    }

    const ExpertSpec language = describe_expert(layer, "language", config, heads);
    decoder.layers.push_back(
        {.attention_norm = layer.rms_norm("input_layernorm", hidden, epsilon),
         .attention = AttentionSpec{.heads = heads,
                                    .query_key_value = language.query_key_value,
                                    .output = language.output,
                                    .rotary = decoder.layers.size()},
         .mlp_norm = layer.rms_norm("post_attention_layernorm", hidden, epsilon),
         .mlp = language.mlp,
         .row_modules = with_vision_expert(describe_expert(layer.occasional(), "vision", config, heads))});
  }
  decoder.final_norm = root.at({Site::output}).rms_norm("model.norm", hidden, epsilon);
  return decoder;
}

class CogVlm final : public Model {
 public:
  CogVlm(ModelDescription description, DecoderSpec decoder, VisionSpec vision, PromptConfig prompt)
      : Model(std::move(description), std::move(decoder)),
        vision_(std::move(vision)),
        prompt_(std::move(prompt)) {}

  std::unique_ptr<ImageEncoder> load_image_encoder(Loader& loader) const override {
    return load_vision(vision_, loader);
  }
  TokenizerOptions tokenizer_options() const override {
    return {.prefers_sentencepiece = true, .usual_source = "lmsys/vicuna-7b-v1.5"};
  }
  std::unique_ptr<PromptFormat> prompt_format(const TextFiles& text) const override {
    return make_prompt_format(prompt_, vision_, text);
  }
  StandInText stand_in_text() const override {
    return {.size = description().vocabulary_size,
            .placed = {{kSlotId, "<unk>"}, {prompt_.bos, "<s>"}, {prompt_.eos, "</s>"}}};
  }

 private:
  VisionSpec vision_;
  PromptConfig prompt_;
};

}  // namespace
}  // namespace cogvlm

namespace {

std::unique_ptr<Model> describe_cogvlm(const ModelSource& source) {
  const JsonObject& config = source.config;
  if (config.has("num_multi_query_heads")) {
    config.reject("num_multi_query_heads", "marks CogVLM2, which is another model and is not supported");
  }
  TensorTable table;
  DecoderSpec decoder = cogvlm::describe_text(source, {table, ""});
  ModelDescription description =
      describe_decoder("cogvlm", std::move(table), decoder, read_max_positions(config, 2048));
  cogvlm::VisionSpec vision = cogvlm::describe_vision(config, description);
  return std::make_unique<cogvlm::CogVlm>(std::move(description), std::move(decoder), std::move(vision),
                                          cogvlm::PromptConfig::read(config));
}

}  // namespace

Family cogvlm_family() {
  return {.model_types = {"cogvlm"},
          .describe = describe_cogvlm,
          .recognizes =
              [](const JsonObject& config) {
                return config.list<std::string>("architectures") ==
                       std::vector<std::string>{"CogVLMForCausalLM"};
              },
          .generation_options = {
              {"template_version", &GenerationOptions::template_version,
               takes::choice<std::string>({{"chat", "chat"}, {"vqa", "vqa"}, {"base", "base"}}),
               "CogVLM's prompt format (default: the checkpoint's)", kChatOnly}}};
}

}  // namespace shoal
