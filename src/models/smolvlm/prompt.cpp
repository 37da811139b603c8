#include "models/smolvlm/prompt.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "models/interface/chat_format.h"
#include "models/shared/image_preparer.h"

namespace shoal::smolvlm {
namespace {

std::vector<std::string_view> split_at_images(std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t mark = text.find(kImageToken); mark != std::string_view::npos; mark = text.find(kImageToken)) {
    parts.push_back(text.substr(0, mark));
    text.remove_prefix(mark + kImageToken.size());
  }
  parts.push_back(text);
  return parts;
}

class SmolVlmFormat final : public ChatFormat {
 public:
  SmolVlmFormat(std::string family, const TextFiles& text, const Tiler& tiler, int32_t image_id)
      : ChatFormat(std::move(family), text, std::string(kImageToken)), tiler_(tiler), image_id_(image_id) {}

  Prompt make_prompt(const Request& request) const override {
    if (!request.input_ids.empty() && request.images.empty()) return {request.input_ids};
    Prompt prompt;
    int64_t tokens = 0;
    for (const std::string& source : request.images) {
      text().require_room_for_image(tokens, std::ssize(prompt.images), std::ssize(request.images));
      prompt.images.push_back(
          images_.prepare(source, [this](const Image& image) { return tiler_.cut(image); }));
      tokens += token_count(prompt.images.back());
    }
    prompt.token_ids = request.input_ids.empty() ? encode(request, prompt.images)
                                                 : expand(request.input_ids, prompt.images, tokens);
    if (const int64_t found = std::ranges::count(prompt.token_ids, image_id_); found != tokens) {
      fail("the prompt holds the image token {} {} times, but its images take {}", image_id_, found, tokens);
    }
    place_images(prompt);
    return prompt;
  }

  bool has_chat_format() const override { return true; }

 private:
  int64_t token_count(const PromptImage& image) const {
    return tiler_.grid_for(image.width, image.height).crop_count() * tiler_.crop_tokens();
  }

  std::string text_of_image(const PromptImage& image) const {
    std::string slots;
    for (int64_t i = 0; i < tiler_.crop_tokens(); ++i) slots += kImageToken;
    const TileGrid grid = tiler_.grid_for(image.width, image.height);
    std::string tiles;
    for (int64_t row = 1; row <= grid.rows; ++row) {
      for (int64_t column = 1; column <= grid.columns; ++column) {
        tiles += fmt::format("{}<row_{}_col_{}>{}", kAroundImage, row, column, slots);
      }
      tiles += row < grid.rows ? "\n" : "\n\n";
    }
    return fmt::format("{0}{1}{2}{3}{1}", tiles, kAroundImage, kOverview, slots);
  }

  // Images precede a raw prompt that does not place them.
  std::vector<int32_t> encode(const Request& request, const std::vector<PromptImage>& images) const {
    const Tokenizer& tokenizer = text().tokenizer();
    const bool is_raw = request.prompt && request.options.raw;
    const std::string marked = is_raw ? request.prompt.value_or("") : render_conversation(request);
    std::vector<std::string_view> parts = split_at_images(marked);
    if (is_raw && parts.size() == 1) parts.insert(parts.begin(), images.size(), {});
    if (parts.size() != images.size() + 1) {
      fail("the prompt holds {} {} for {}; that token stands for an image, and cannot be part of the text",
           parts.size() - 1, kImageToken, counted(std::ssize(images), "image"));
    }
    std::string expanded(parts.front());
    for (size_t i = 0; i < images.size(); ++i) expanded += text_of_image(images[i]).append(parts[i + 1]);
    return is_raw ? tokenizer.encode_with_special_tokens(expanded) : tokenizer.encode(expanded);
  }

  // The caller's ids hold either all `tokens` of the images, or one for each image.
  std::vector<int32_t> expand(const std::vector<int32_t>& ids, const std::vector<PromptImage>& images,
                              int64_t tokens) const {
    const int64_t given = std::ranges::count(ids, image_id_);
    if (given == tokens || given != std::ssize(images)) return ids;
    std::vector<int32_t> expanded;
    auto image = images.begin();
    for (const int32_t id : ids) {
      const std::vector<int32_t> more =
          id == image_id_ ? text().tokenizer().encode(text_of_image(*image++)) : std::vector{id};
      expanded.insert(expanded.end(), more.begin(), more.end());
    }
    return expanded;
  }

  void place_images(Prompt& prompt) const {
    const std::vector<int32_t>& ids = prompt.token_ids;
    auto next = ids.begin();
    for (PromptImage& image : prompt.images) {
      const int64_t count = token_count(image);
      image.replaces_tokens = true;
      for (int32_t feature = 0; feature < count; ++feature) {
        next = std::find(next, ids.end(), image_id_);
        image.positions.push_back(static_cast<int32_t>(next++ - ids.begin()));
        image.features.push_back(feature);
      }
    }
  }

  const Tiler& tiler_;
  int32_t image_id_;
  ImagePreparer images_;
};

}  // namespace

std::unique_ptr<PromptFormat> make_prompt_format(std::string family, const TextFiles& text,
                                                 const Tiler& tiler, int32_t image_id) {
  return std::make_unique<SmolVlmFormat>(std::move(family), text, tiler, image_id);
}

}  // namespace shoal::smolvlm
