#pragma once

#include <memory>
#include <string>

#include "models/model.h"

namespace shoal {

// Text prompts through the checkpoint's own chat template. Without one, a lone prompt is taken raw.
std::unique_ptr<PromptFormat> make_chat_format(std::string family, const TextFiles& text);

}  // namespace shoal
