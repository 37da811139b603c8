#include "models/shared/marked_format.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace shoal {
namespace {

std::vector<std::string_view> split_at(std::string_view mark, std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t place = text.find(mark); place != std::string_view::npos; place = text.find(mark)) {
    parts.push_back(text.substr(0, place));
    text.remove_prefix(place + mark.size());
  }
  parts.push_back(text);
  return parts;
}

}  // namespace

MarkedFormat::MarkedFormat(std::string family, const TextFiles& text, const std::string& mark,
                           int32_t slot_id)
    : ChatFormat(std::move(family), text, mark), mark_(mark), slot_id_(slot_id) {}

Prompt MarkedFormat::make_prompt(const Request& request) const {
  if (!request.input_ids.empty() && request.images.empty()) return {request.input_ids};
  Prompt prompt;
  int64_t slots = 0;
  for (const std::string& source : request.images) {
    text().require_room_for_image(slots, std::ssize(prompt.images), std::ssize(request.images));
    prompt.images.push_back(
        images_.prepare(source, [this](const Image& image) { return preprocess(image); }));
    slots += slot_count(prompt.images.back());
  }
  prompt.token_ids = request.input_ids.empty() ? encode(request, prompt.images)
                                               : expand(request.input_ids, prompt.images, slots);
  if (const int64_t found = std::ranges::count(prompt.token_ids, slot_id_); found != slots) {
    fail("the prompt holds the image token {} {} times, but its images take {}", slot_id_, found, slots);
  }
  place_images(prompt);
  return prompt;
}

// A processor leaves the special tokens to a template only if that has written the first.
std::vector<int32_t> MarkedFormat::tokenize(const std::string& prompt, bool is_raw) const {
  std::vector<int32_t> framed = text().tokenizer().encode_with_special_tokens(prompt);
  if (is_raw) return framed;
  std::vector<int32_t> bare = text().tokenizer().encode(prompt);
  return !bare.empty() && bare.front() == framed.front() ? bare : framed;
}

// Images precede a raw prompt that does not place them.
std::vector<int32_t> MarkedFormat::encode(const Request& request,
                                          const std::vector<PromptImage>& images) const {
  text().tokenizer();  // its absence is the first thing to say
  const bool is_raw = request.prompt && request.options.raw;
  const std::string marked = is_raw ? request.prompt.value_or("") : render_conversation(request);
  std::vector<std::string_view> parts = split_at(mark_, marked);
  if (is_raw && parts.size() == 1) parts.insert(parts.begin(), images.size(), {});
  if (parts.size() != images.size() + 1) {
    fail("the prompt holds {} {} for {}; that token stands for an image, and cannot be part of the text",
         parts.size() - 1, mark_, counted(std::ssize(images), "image"));
  }
  std::string expanded(parts.front());
  for (size_t i = 0; i < images.size(); ++i) expanded += text_of_image(images[i]).append(parts[i + 1]);
  return tokenize(expanded, is_raw);
}

// The caller's ids hold either all `slots` of the images, or one token for each image.
std::vector<int32_t> MarkedFormat::expand(const std::vector<int32_t>& ids,
                                          const std::vector<PromptImage>& images, int64_t slots) const {
  if (std::ranges::count(ids, slot_id_) == slots) return ids;
  const int32_t mark = text().loaded != nullptr ? text().loaded->find(mark_).value_or(slot_id_) : slot_id_;
  if (std::ranges::count(ids, mark) != std::ssize(images)) return ids;
  std::vector<int32_t> expanded;
  auto image = images.begin();
  for (const int32_t id : ids) {
    const std::vector<int32_t> more =
        id == mark ? text().tokenizer().encode(text_of_image(*image++)) : std::vector{id};
    expanded.insert(expanded.end(), more.begin(), more.end());
  }
  return expanded;
}

void MarkedFormat::place_images(Prompt& prompt) const {
  const std::vector<int32_t>& ids = prompt.token_ids;
  auto next = ids.begin();
  for (PromptImage& image : prompt.images) {
    const int64_t count = slot_count(image);
    image.replaces_tokens = true;
    for (int32_t feature = 0; feature < count; ++feature) {
      next = std::find(next, ids.end(), slot_id_);
      image.positions.push_back(static_cast<int32_t>(next++ - ids.begin()));
      image.features.push_back(feature);
    }
  }
}

std::string repeated(std::string_view text, int64_t count) {
  std::string all;
  for (int64_t i = 0; i < count; ++i) all += text;
  return all;
}

}  // namespace shoal
