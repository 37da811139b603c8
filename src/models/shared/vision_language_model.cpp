#include "models/shared/vision_language_model.h"

#include <utility>

namespace shoal {
namespace {

class VisionLanguageModel final : public Model {
 public:
  VisionLanguageModel(TextDecoder text, VisionParts vision)
      : Model(std::move(text.description), std::move(text.decoder)), vision_(std::move(vision)) {
    vision_.stand_in.size = description().input_vocabulary_size;
  }

  std::unique_ptr<ImageEncoder> load_image_encoder(Loader& loader) const override {
    return vision_.load_encoder(loader);
  }
  std::unique_ptr<PromptFormat> prompt_format(const TextFiles& text) const override {
    return vision_.make_format(description().family, text);
  }
  StandInText stand_in_text() const override { return vision_.stand_in; }

 private:
  VisionParts vision_;
};

}  // namespace

std::unique_ptr<Model> vision_language_model(const ModelSource& source, TextDecoder text,
                                             VisionParts vision) {
  text.description.family = source.config.required<std::string>("model_type");
  return std::make_unique<VisionLanguageModel>(std::move(text), std::move(vision));
}

std::string stand_in_template(const std::string& mark) {
  return "{% for turn in messages %}{{ turn.role }}: {% for part in turn.content %}"
         "{{ part.text if part.type == 'text' else '" +
         mark + "' }}{% endfor %} {% endfor %}assistant:";
}

std::string language_model_prefix(const ModelSource& source) {
  return source.prefix_of("norm.weight",
                          {"language_model.model.", "model.language_model.", "language_model."});
}

std::string part_prefix(const ModelSource& source, const std::string& part, const std::string& tensor) {
  return source.prefix_of(tensor, {part, "model." + part});
}

bool may_tie_embeddings(const ModelSource& source) {
  const JsonObject both = source.config.over(text_config_of(source.config));
  return source.stores("lm_head.weight").has_value() ? source.config.get("tie_word_embeddings", true)
                                                     : both.get("tie_word_embeddings", false);
}

std::string renamed(std::string name,
                    std::initializer_list<std::pair<std::string_view, std::string_view>> changes) {
  for (const auto& [from, to] : changes) {
    if (const size_t place = name.find(from); place != std::string::npos) {
      name.replace(place, from.size(), to);
    }
  }
  return name;
}

}  // namespace shoal
