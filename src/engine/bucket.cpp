#include "engine/bucket.h"

#include <algorithm>
#include <bit>

namespace shoal {

std::optional<int64_t> decode_bucket(const Step& step, const Limits& limits) {
  const size_t rows = step.token_ids.size();
  if (rows == 0 || std::ranges::any_of(step.samples, &SampleRequest::returns_hidden_state) ||
      step.has_images || !step.block_ends.empty() || !step.vision_rows.empty() ||
      step.samples.size() != rows || std::ssize(step.token_ids) > limits.logit_rows()) {
    return std::nullopt;
  }
  constexpr size_t kWidestGap = 16;
  const int64_t bucket = rows <= kWidestGap ? std::bit_ceil(rows) : round_up(rows, kWidestGap);
  return std::min({bucket, limits.logit_rows(), limits.max_step_tokens});
}

}  // namespace shoal
