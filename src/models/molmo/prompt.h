#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/interface/model.h"
#include "models/molmo/config.h"

namespace shoal::molmo {

// In the order of their ids.
std::vector<std::string> image_tokens();

// <|endoftext|>, each image's block, then " User: ... Assistant:". Any chat template in the checkpoint is
// left over from Qwen2, and is not what Molmo was trained on.
std::unique_ptr<PromptFormat> make_prompt_format(const CropConfig& crops, const TextFiles& text);

}  // namespace shoal::molmo
