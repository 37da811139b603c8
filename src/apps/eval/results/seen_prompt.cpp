#include "apps/eval/results/seen_prompt.h"

#include <fmt/ranges.h>

#include <span>

namespace shoal::eval {
namespace {

std::string decode(std::span<const int32_t> ids, const Tokenizer* tokenizer) {
  constexpr size_t kEndTokens = 4096;
  if (ids.size() > 2 * kEndTokens) {
    return fmt::format("{}[… {} tokens …]{}", decode(ids.first(kEndTokens), tokenizer),
                       ids.size() - (2 * kEndTokens), decode(ids.last(kEndTokens), tokenizer));
  }
  if (tokenizer == nullptr) return fmt::to_string(fmt::join(ids, " "));
  return tokenizer->decode(ids, /*skip_special_tokens=*/false);
}

}  // namespace

std::string text_as_seen(const Prompt& prompt, int64_t length, const Tokenizer* tokenizer) {
  const std::span ids = std::span(prompt.token_ids).first(length);
  std::string text;
  int64_t done = 0;
  for (const PromptImage& image : prompt.images) {
    if (image.positions.empty() || image.positions.back() >= length) continue;
    text += decode(ids.subspan(done, image.positions.front() - done), tokenizer);
    done = image.positions.back() + 1;
    text += fmt::format("[image: {} tokens]", done - image.positions.front());
  }
  return text + decode(ids.subspan(done), tokenizer);
}

}  // namespace shoal::eval
