#pragma once

#include <memory>
#include <string>

#include "models/cogvlm/vision.h"
#include "models/interface/prompt_format.h"

namespace shoal::cogvlm {

// What an image's slots hold. It is also <unk>, so the ids do not show where they are.
inline constexpr int32_t kSlotId = 0;

struct PromptConfig {
  static PromptConfig read(const JsonObject& config);

  std::string template_version;
  int32_t bos = 0;
  int32_t eos = 0;
};

// Its arguments must outlive the result.
std::unique_ptr<PromptFormat> make_prompt_format(const PromptConfig& config, const VisionSpec& vision,
                                                 const TextFiles& text);

}  // namespace shoal::cogvlm
