#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/range.h"
#include "layers/step.h"

namespace shoal {

// The most that min_pixels and max_pixels may be.
inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;

struct PromptImage {
  uint64_t content = 0;  // a digest of the image's file, and of how it is resized
  int64_t width = 0;     // of the original, in pixels
  int64_t height = 0;
  // This takes tens of megabytes, so it is dropped after use, and made again if a preemption needs it.
  std::shared_ptr<const ImageInput> input;
  std::function<std::shared_ptr<const ImageInput>()> remake_input;

  std::vector<int32_t> positions;  // of its slots in the prompt, ascending
  std::vector<int32_t> features;   // the encoder's output row for each slot
  bool replaces_tokens = false;    // else its features are added to their embeddings
};

// Tokens that see each other in both directions. Those in the gaps between its runs stay causal.
struct BidirectionalBlock {
  Range extent() const { return {runs.front().begin, runs.back().end}; }

  std::vector<Range> runs;  // of positions, ascending
};

// A request as the model reads it.
struct Prompt {
  std::vector<int32_t> token_ids;
  std::vector<PromptImage> images;  // in order of position
  // Of as many tokens as need them. The others count on from the highest of the last.
  std::vector<RotaryPosition> rotary_positions;
  Range vision_tokens;                     // the positions whose token type is vision, for layers that ask
  std::vector<BidirectionalBlock> blocks;  // in order of position
  bool is_long = false;                    // see ModelDescription::short_context

  RotaryPosition rotary_position(int64_t position) const {
    const int64_t beyond = position - std::ssize(rotary_positions);
    if (beyond < 0) return rotary_positions[position];
    const auto count = static_cast<int32_t>(
        beyond + (rotary_positions.empty() ? 0 : std::ranges::max(rotary_positions.back()) + 1));
    return {count, count, is_long ? kInLongSequence : count};
  }
};

}  // namespace shoal
