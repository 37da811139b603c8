#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "image/image.h"
#include "models/interface/prompt.h"

namespace shoal {

// Reads, decodes and preprocesses images for a prompt format. It remembers the last, since requests about
// one image tend to follow one another. Safe to use from several threads.
class ImagePreparer {
 public:
  using Preprocess = std::function<ImageInput(const Image&)>;

  // The slots are left to the caller. `variant` tells apart the ways in which one format preprocesses.
  PromptImage prepare(const std::string& source, const Preprocess& preprocess, uint64_t variant = 0) const;

 private:
  ImageFile read(const std::string& source) const;

  mutable std::mutex scan_mutex_;
  mutable std::shared_ptr<const ImageFile::Contents> last_scan_;
  mutable std::mutex mutex_;
  mutable PromptImage last_;
};

}  // namespace shoal
