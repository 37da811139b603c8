#include "engine/model.h"

#include "engine/chat_format.h"
#include "weights/hub.h"

namespace shoal {

std::optional<bool> ModelSource::stores(const std::string& tensor) const {
  if (checkpoint == nullptr) return std::nullopt;
  if (const std::optional<SplitManifest>& split = checkpoint->split()) return split->storage.contains(tensor);
  return checkpoint->has_list_for(tensor) ? std::optional(checkpoint->lists(tensor)) : std::nullopt;
}

std::optional<Shape> ModelSource::shape_of(const std::string& tensor) const {
  return checkpoint != nullptr ? checkpoint->shape_of(tensor) : std::nullopt;
}

std::string ModelSource::prefix_of(const std::string& tensor,
                                   std::initializer_list<std::string> prefixes) const {
  for (const std::string& prefix : prefixes) {
    if (stores(prefix + tensor).value_or(false)) return prefix;
  }
  return *prefixes.begin();
}

Model::Model(ModelDescription description, DecoderSpec decoder)
    : description_(std::move(description)), decoder_(std::move(decoder)) {}

std::unique_ptr<ImageEncoder> Model::load_image_encoder(Loader& /*loader*/) const { return nullptr; }

std::unique_ptr<ActionHead> Model::load_action_head(Loader& /*loader*/, const Stage& /*stage*/) const {
  return nullptr;
}

std::unique_ptr<PromptFormat> Model::prompt_format(const TextFiles& text) const {
  return std::make_unique<ChatFormat>(description_.family, text);
}

StandInText Model::stand_in_text() const {
  return {.size = description_.vocabulary_size, .others = {"<|endoftext|>"}};
}

// A dump of Paddle's weights may come without any other file.
DescribedModel::DescribedModel(const EngineOptions& options, const std::optional<Path>& tensor_list)
    : checkpoint(options.model, options.name_map ? options.tokenizer : std::nullopt) {
  if (tensor_list) checkpoint.use_list(*tensor_list);
  if (options.name_map) checkpoint.apply_name_map(*options.name_map);
  model = describe_model({checkpoint.config(), checkpoint.config_folder(), options, &checkpoint});
  if (!checkpoint.split()) model->prepare(checkpoint);
  const std::string companion = model->text_companion();
  tokenizer_folder = companion.empty() ? checkpoint.config_folder() : model->companions().at(companion);
  if (options.tokenizer) tokenizer_folder = resolve_model_folder(*options.tokenizer);
}

}  // namespace shoal
