#include "models/shared/image_preparer.h"

#include "base/error.h"
#include "base/random.h"

namespace shoal {

// The pages of a long scan share one copy of it, even if their threads come at once.
ImageFile ImagePreparer::read(const std::string& source) const {
  if (is_url(source) || file_of(source) == source) return ImageFile::read(source);
  const std::lock_guard lock(scan_mutex_);
  ImageFile file = ImageFile::read(source, last_scan_);
  last_scan_ = file.contents;
  return file;
}

PromptImage ImagePreparer::prepare(const std::string& source, const Preprocess& preprocess,
                                   uint64_t variant) const {
  const ImageFile file = read(source);
  const uint64_t content = random_bits(file.contents->digest ^ variant, file.page.value_or(-1));
  {
    const std::lock_guard lock(mutex_);
    if (last_.input != nullptr && last_.content == content) return last_;
    last_ = {};
  }
  const Image image = file.decode();
  PromptImage prepared = {
      .content = content,
      .width = image.width,
      .height = image.height,
      .input = std::make_shared<const ImageInput>(blaming(file.name, [&] { return preprocess(image); })),
      .remake_input = [preprocess, file] {
        return std::make_shared<const ImageInput>(preprocess(file.decode()));
      }};
  const std::lock_guard lock(mutex_);
  last_ = prepared;
  return prepared;
}

}  // namespace shoal
