#include "models/smolvlm/smolvlm.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/llama/llama.h"
#include "models/smolvlm/prompt.h"
#include "models/smolvlm/vision.h"

namespace shoal {

namespace smolvlm {
namespace {

class SmolVlm final : public Model {
 public:
  SmolVlm(TextDecoder text, VisionSpec vision, int32_t image_id)
      : Model(std::move(text.description), std::move(text.decoder)),
        vision_(std::move(vision)),
        image_id_(image_id) {}

  std::unique_ptr<ImageEncoder> load_image_encoder(Loader& loader) const override {
    return load_vision(vision_, loader);
  }

  std::unique_ptr<PromptFormat> prompt_format(const TextFiles& text) const override {
    return make_prompt_format(description().family, text, vision_.tiler, image_id_);
  }

  StandInText stand_in_text() const override {
    return {.size = description().vocabulary_size,
            .placed = {{image_id_, std::string(kImageToken)}},
            .others = {std::string(kAroundImage), std::string(kOverview), std::string(kTurnEnd)},
            .chat_template =
                "{% for turn in messages %}{{ turn.role }}: {% for part in turn.content %}"
                "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}<end_of_utterance>{% "
                "endfor %}assistant:"};
  }

 private:
  VisionSpec vision_;
  int32_t image_id_;
};

std::unique_ptr<Model> describe(const ModelSource& source) {
  const JsonObject& config = source.config;
  const auto text_config = config.required<JsonObject>("text_config");
  const auto text_type = text_config.get<std::string>("model_type", "llama");
  if (std::ranges::count(llama_family().model_types, text_type) == 0) {
    text_config.reject("model_type",
                       fmt::format("is {}, but the decoder must be a Llama or of its family", text_type));
  }
  // A model that was saved without its head has no prefix.
  const std::string prefix = source.prefix_of("text_model.norm.weight", {"model.", ""});
  const bool may_tie =
      config.get("tie_word_embeddings", false) || text_config.get("tie_word_embeddings", false);
  TextDecoder text = describe_standard_decoder(source, text_config, llama_dialect(text_type, text_config),
                                               prefix + "text_model.", may_tie);
  text.description.family = config.required<std::string>("model_type");
  VisionSpec vision = describe_vision(source, prefix, text.description);
  return std::make_unique<SmolVlm>(std::move(text), std::move(vision),
                                   static_cast<int32_t>(config.count("image_token_id", 128257)));
}

}  // namespace
}  // namespace smolvlm

Family smolvlm_family() {
  return {.model_types = {"idefics3", "smolvlm"},
          .describe = smolvlm::describe,
          .engine_options = smolvlm::tiling_options()};
}

}  // namespace shoal
