#include "models/shared/grid_format.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/random.h"

namespace shoal {

GridFormat::GridFormat(std::string family, const TextFiles& text, const GridModel::Vision& vision,
                       const std::string& withheld)
    : ChatFormat(std::move(family), text,
                 vision.tokens.start.text + vision.tokens.slot.text + vision.tokens.end.text, withheld),
      tokens_(vision.tokens),
      vision_(vision) {}

Prompt GridFormat::make_prompt(const Request& request) const {
  if (!request.input_ids.empty() && request.images.empty()) return {request.input_ids};
  std::vector<PromptImage> images;
  images.reserve(request.images.size());
  const GridImages sizes = vision_.images.within(request.min_pixels, request.max_pixels);
  const auto preprocess = [this, sizes](const Image& image) {
    require_room(sizes.grid_for(image.width, image.height));
    return sizes.preprocess(image);
  };
  int64_t tokens = 0;
  for (const std::string& source : request.images) {
    text().require_room_for_image(tokens, std::ssize(images), std::ssize(request.images));
    images.push_back(
        images_.prepare(source, preprocess, random_bits(random_bits(sizes.min_pixels, 0), sizes.max_pixels)));
    tokens += images.back().input->grid.merged().count();
  }
  return place_images(request.input_ids.empty() ? encode(request) : request.input_ids, tokens_.slot,
                      std::move(images));
}

std::vector<int32_t> GridFormat::stop_ids() const {
  std::vector<int32_t> ids = ChatFormat::stop_ids();
  for (const std::string& token : tokens_.stops) {
    if (const auto id = text().loaded != nullptr ? text().loaded->find(token) : std::nullopt) {
      ids.push_back(*id);
    }
  }
  return ids;
}

// The encoder's workspace is planned at the start.
void GridFormat::require_room(const PatchGrid& grid) const {
  const int64_t most = vision_.encoder.max_patches / (grid.merge * grid.merge);
  if (grid.merged().count() <= most) return;
  fail(
      "the prompt is too long: this image takes {} tokens, and there is room for {}; lower max_pixels or "
      "--max-pixels, or raise {}",
      grid.merged().count(), most, most == vision_.context ? "--max-model-len" : "--max-request-pixels");
}

// Images precede a raw prompt that does not place them.
std::vector<int32_t> GridFormat::encode(const Request& request) const {
  if (!request.prompt || !request.options.raw) return encode_conversation(request);
  std::vector<int32_t> ids = text().tokenizer().encode_with_special_tokens(*request.prompt);
  if (std::ranges::count(ids, tokens_.slot.id) > 0) return ids;
  for (size_t i = 0; i < request.images.size(); ++i) {
    ids.insert(ids.begin(), {tokens_.start.id, tokens_.slot.id, tokens_.end.id});
  }
  return ids;
}

std::unique_ptr<PromptFormat> GridModel::prompt_format(const TextFiles& text) const {
  return std::make_unique<GridFormat>(description().family, text, vision_);
}

}  // namespace shoal
