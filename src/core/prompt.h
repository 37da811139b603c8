#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/step.h"

namespace shoal {

struct PromptImage {
  std::shared_ptr<const ImageInput> input;
  std::vector<int32_t> positions;  // of its slots in the prompt, ascending
  std::vector<int32_t> features;   // the encoder's output row for each slot
  int64_t width = 0;               // of the original, in pixels
  int64_t height = 0;
};

// A request as the model reads it.
struct Prompt {
  std::vector<int32_t> token_ids;
  std::vector<PromptImage> images;  // in order of position
};

}  // namespace shoal
