#include "models/image_preparer.h"

#include "core/digest.h"
#include "core/error.h"
#include "core/random.h"

namespace shoal {

PromptImage ImagePreparer::prepare(const std::string& source, const Preprocess& preprocess,
                                   uint64_t variant) const {
  const auto file = std::make_shared<const ImageFile>(ImageFile::read(source));
  const uint64_t content = random_bits(short_digest_of(file->bytes) ^ variant, file->page.value_or(-1));
  {
    const std::lock_guard lock(mutex_);
    if (last_.input != nullptr && last_.content == content) return last_;
    last_ = {};
  }
  const Image image = file->decode();
  PromptImage prepared = {
      .content = content,
      .width = image.width,
      .height = image.height,
      .input = std::make_shared<const ImageInput>(blaming(file->name, [&] { return preprocess(image); })),
      .remake_input = [preprocess, file] {
        return std::make_shared<const ImageInput>(preprocess(file->decode()));
      }};
  const std::lock_guard lock(mutex_);
  last_ = prepared;
  return prepared;
}

}  // namespace shoal
