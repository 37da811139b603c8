#pragma once

#include <memory>
#include <string>

#include "models/interface/prompt_format.h"

namespace shoal {

// The checkpoint's chat template, for a model that writes its turn as messages on channels:
//   <|channel|>analysis<|message|>...<|end|><|start|>assistant<|channel|>final<|message|>...<|return|>
// An output's text is that of the final channel.
std::unique_ptr<PromptFormat> make_harmony_format(std::string family, const TextFiles& text);

}  // namespace shoal
