#pragma once

#include <memory>
#include <string_view>

#include "models/interface/prompt_format.h"
#include "models/smolvlm/tiles.h"

namespace shoal::smolvlm {

inline constexpr std::string_view kImageToken = "<image>";
inline constexpr std::string_view kAroundImage = "<fake_token_around_image>";
inline constexpr std::string_view kOverview = "<global-img>";
inline constexpr std::string_view kTurnEnd = "<end_of_utterance>";

// The checkpoint's chat template, in which each <image> becomes the tokens of that image's tiles. `image_id`
// is that token's. The tiler must outlive the result.
std::unique_ptr<PromptFormat> make_prompt_format(std::string family, const TextFiles& text,
                                                 const Tiler& tiler, int32_t image_id);

}  // namespace shoal::smolvlm
