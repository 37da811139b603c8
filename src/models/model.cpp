#include "models/model.h"

#include "core/error.h"
#include "models/chat_format.h"

namespace shoal {

const Tokenizer& TextFiles::tokenizer() const {
  if (loaded == nullptr) {
    fail("{}: no tokenizer.json; name a folder that has one with --tokenizer, or send input_ids",
         folder.string());
  }
  return *loaded;
}

Model::Model(ModelDescription description, DecoderSpec decoder)
    : description_(std::move(description)), decoder_(std::move(decoder)) {}

std::unique_ptr<ImageEncoder> Model::load_image_encoder(Loader& /*loader*/, Device& /*device*/) const {
  return nullptr;
}

std::unique_ptr<PromptFormat> Model::prompt_format(const TextFiles& text) const {
  return make_chat_format(description_.family, text);
}

}  // namespace shoal
