#pragma once

#include <functional>
#include <memory>
#include <string>

#include "models/shared/standard_decoder.h"

namespace shoal {

// What a family adds to a text decoder.
struct VisionParts {
  std::function<std::unique_ptr<ImageEncoder>(Loader&)> load_encoder;
  std::function<std::unique_ptr<PromptFormat>(const std::string& family, const TextFiles&)> make_format;
  StandInText stand_in;  // its size is filled in
};

// The family is named after the model_type of `source`.
std::unique_ptr<Model> vision_language_model(const ModelSource& source, TextDecoder text, VisionParts vision);

// For StandInText. It writes `mark` for an image.
std::string stand_in_template(const std::string& mark);

// The prefixes of a model that is built like LLaVA: as published, or else as transformers' modules.
std::string language_model_prefix(const ModelSource& source);
// `tensor` is one of the part's.
std::string part_prefix(const ModelSource& source, const std::string& part, const std::string& tensor);
// transformers ties them by default, but published checkpoints that are silent store a head.
bool may_tie_embeddings(const ModelSource& source);

// `name`, with each pair's first string replaced by its second, in their order.
std::string renamed(std::string name,
                    std::initializer_list<std::pair<std::string_view, std::string_view>> changes);

}  // namespace shoal
