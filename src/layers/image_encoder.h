#pragma once

#include <vector>

#include "core/step.h"
#include "layers/workspace.h"

namespace shoal {

// A family's way from pictures to the decoder's embedding, shared among the first stage's ranks.
class ImageEncoder {
 public:
  virtual ~ImageEncoder() = default;

  // Computes a picture's features, and holds them in place of the last one's.
  virtual void encode(Runtime& runtime, const ImageInput& image) = 0;
  // Row i of `output` becomes the held feature `features[i]`, as wide as the embedding.
  virtual void project(Runtime& runtime, const std::vector<int32_t>& features, Tensor output) const = 0;
};

}  // namespace shoal
