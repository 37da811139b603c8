#include "models/cogvlm/prompt.h"

#include <algorithm>

#include "base/error.h"
#include "image/resample.h"
#include "models/shared/image_preparer.h"

namespace shoal::cogvlm {
namespace {

std::string apply_template(const std::string& version, const std::vector<Exchange>& exchanges) {
  if (version == "base") return exchanges.back().question.value_or("");
  if (version != "chat" && version != "vqa") {
    fail("template_version must be chat, vqa or base, not '{}'", version);
  }
  std::string text;
  for (const auto& [question, answer] : exchanges) {
    text += fmt::format("{}Question: {} {}", text.empty() ? "" : "\n", question.value_or(""),
                        version == "chat" ? "Answer:" : "Short answer:");
    if (answer) text += " " + *answer;
  }
  return text;
}

class CogVlmFormat final : public PromptFormat {
 public:
  CogVlmFormat(const PromptConfig& config, const VisionSpec& vision, TextFiles text)
      : config_(config), vision_(vision), slots_(vision.feature_count()), text_(std::move(text)) {}

  Prompt make_prompt(const Request& request) const override {
    if (request.images.size() > 1) {
      fail("CogVLM takes one image, but the request has {}", request.images.size());
    }
    Prompt prompt = {request.input_ids};
    std::vector<int32_t>& ids = prompt.token_ids;
    if (ids.empty()) {
      const std::string version = request.options.template_version.value_or(config_.template_version);
      ids = text_.tokenizer().encode(
          apply_template(request.options.raw ? "base" : version, exchanges_of(request)));
      ids.insert(ids.begin(), request.images.size() * slots_, kSlotId);
      ids.insert(ids.begin(), config_.bos);
    }
    const auto preprocess = [this](const Image& image) {
      return cut_patches(resize_bicubic(image, vision_.image_size, vision_.image_size, Resizer::pillow),
                         vision_.patches);
    };
    if (!request.images.empty()) add_image(images_.prepare(request.images.front(), preprocess), prompt);
    return prompt;
  }

  std::vector<int32_t> stop_ids() const override { return {config_.eos}; }

 private:
  // All patches share a position. The end's token is left to the language expert.
  void add_image(PromptImage image, Prompt& prompt) const {
    const std::vector<int32_t>& ids = prompt.token_ids;
    if (std::ssize(ids) <= slots_ ||
        std::count(ids.begin() + 1, ids.begin() + 1 + slots_, kSlotId) != slots_) {
      fail("for the image, input_ids must hold the id {} {} times after its first token", kSlotId, slots_);
    }
    for (int32_t feature = 0; feature < slots_; ++feature) {
      image.positions.push_back(feature + 1);
      image.features.push_back(feature);
    }
    image.replaces_tokens = true;
    prompt.images = {std::move(image)};
    prompt.rotary_positions = {{0, 0, 0}, {1, 1, 1}};
    prompt.rotary_positions.resize(slots_, {2, 2, 2});
    prompt.vision_tokens = {1, slots_};
  }

  const PromptConfig& config_;
  const VisionSpec& vision_;
  int64_t slots_;
  TextFiles text_;
  ImagePreparer images_;
};

}  // namespace

PromptConfig PromptConfig::read(const JsonObject& config) {
  const auto version = config.get<std::string>("template_version", "chat");
  blaming(config.origin(), [&] { apply_template(version, {Exchange()}); });
  return {version, static_cast<int32_t>(config.count("bos_token_id", 1)),
          static_cast<int32_t>(config.count("eos_token_id", 2))};
}

std::unique_ptr<PromptFormat> make_prompt_format(const PromptConfig& config, const VisionSpec& vision,
                                                 const TextFiles& text) {
  return std::make_unique<CogVlmFormat>(config, vision, text);
}

}  // namespace shoal::cogvlm
