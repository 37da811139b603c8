#include "models/interface/model.h"

#include <nlohmann/json.hpp>

#include "models/interface/chat_format.h"
#include "weights/formats/registry.h"

namespace shoal {

std::optional<bool> ModelSource::stores(const std::string& tensor) const {
  if (checkpoint == nullptr) return std::nullopt;
  if (const std::optional<SplitManifest>& split = checkpoint->split()) return split->storage.contains(tensor);
  return checkpoint->has_list_for(tensor) ? std::optional(lists_in_any_format(*checkpoint, tensor))
                                          : std::nullopt;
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

void Model::prepare(Checkpoint& checkpoint) const {
  for (const DecoderLayerSpec& layer : decoder_.layers) {
    if (const auto* experts = std::get_if<ExpertsSpec>(&layer.mlp)) {
      for (const StackedExperts& stack : experts->stacks) unstack(checkpoint, stack);
    }
  }
}

std::unique_ptr<ImageEncoder> Model::load_image_encoder(Loader& /*loader*/) const { return nullptr; }

std::unique_ptr<TaskRunner> Model::load_task_runner(Loader& /*loader*/, const Stage& /*stage*/) const {
  return nullptr;
}

std::unique_ptr<PromptFormat> Model::prompt_format(const TextFiles& text) const {
  return std::make_unique<ChatFormat>(description_.family, text);
}

std::unique_ptr<Policy> Model::policy(const Checkpoint& /*checkpoint*/, const TextFiles& /*text*/,
                                      Precision /*precision*/) const {
  return nullptr;
}

JsonObject Model::with_layers(const JsonObject& config, int64_t count, const Path& /*folder*/) const {
  Json changed = config.json();
  const char* key = text_config_key(config);
  Json& text = config.has(key) ? changed[key] : changed;
  text["num_hidden_layers"] = count;
  if (Json& types = text["layer_types"]; types.is_array()) {
    types.erase(types.begin() + count, types.end());
  } else {
    text.erase("layer_types");
  }
  return JsonObject::of(std::move(changed), config.origin());
}

StandInText Model::stand_in_text() const {
  return {.size = description_.vocabulary_size, .others = {"<|endoftext|>"}};
}

}  // namespace shoal
