#include "models/molmo/prompt.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/molmo/crops.h"
#include "models/molmo/points.h"
#include "models/shared/image_preparer.h"
#include "text/tokenizer.h"

namespace shoal::molmo {
namespace {

constexpr std::string_view kEndOfText = "<|endoftext|>";  // also begins every prompt
constexpr std::string_view kImageStart = "<im_start>";
constexpr std::string_view kImageEnd = "<im_end>";
constexpr std::string_view kPatch = "<im_patch>";
constexpr std::string_view kRowEnd = "<im_col>";

class MolmoFormat final : public PromptFormat {
 public:
  MolmoFormat(const CropConfig& crops, TextFiles text) : crops_(crops), text_(std::move(text)) {}

  Prompt make_prompt(const Request& request) const override {
    if (!request.input_ids.empty() && request.images.empty()) return {request.input_ids};
    Prompt prompt = {{text_.id_of(kEndOfText)}};
    const auto preprocess = [this](const Image& image) {
      return cut_crops(crops_, image, choose_tiling(crops_, image.width, image.height));
    };
    for (const std::string& source : request.images) {
      text_.require_room_for_image(std::ssize(prompt.token_ids), std::ssize(prompt.images),
                                   std::ssize(request.images));
      add_image(images_.prepare(source, preprocess), prompt);
    }
    if (!request.input_ids.empty()) {
      move_slots_into(request.input_ids, prompt);
    } else if (request.prompt && request.options.raw) {
      add_text(*request.prompt, prompt);
    } else {
      add_conversation(request, prompt);
    }
    return prompt;
  }

  std::string as_completion(const std::string& text) const override {
    return text.starts_with(' ') ? text : " " + text;
  }

  std::vector<int32_t> stop_ids() const override {
    if (text_.loaded == nullptr) return {};
    return {text_.id_of(kEndOfText)};
  }

  OutputParser output_parser(const Prompt& prompt, const GenerationOptions& /*options*/) const override {
    if (prompt.images.empty()) return {};
    return {[width = prompt.images.front().width, height = prompt.images.front().height](Result& result) {
      result.points = parse_points(result.text, width, height);
    }};
  }

 private:
  void add_text(const std::string& text, Prompt& prompt) const {
    const std::vector<int32_t> ids = text_.tokenizer().encode(text);
    prompt.token_ids.insert(prompt.token_ids.end(), ids.begin(), ids.end());
  }

  void add_conversation(const Request& request, Prompt& prompt) const {
    for (const auto& [question, answer] : exchanges_of(request)) {
      if (question) add_text(" User: " + *question + " Assistant:", prompt);
      if (!answer) continue;
      add_text(as_completion(*answer), prompt);
      prompt.token_ids.push_back(text_.id_of(kEndOfText));
    }
  }

  void add_image(PromptImage added, Prompt& prompt) const {
    const Tiling tiling = choose_tiling(crops_, added.width, added.height);
    const int32_t patch = text_.id_of(kPatch);
    std::vector<int32_t>& ids = prompt.token_ids;
    for (const FeatureGrid& grid : arrange_features(crops_, tiling)) {
      ids.push_back(text_.id_of(kImageStart));
      for (const std::vector<int32_t>& row : grid) {
        for (const int32_t feature : row) {
          added.positions.push_back(static_cast<int32_t>(ids.size()));
          added.features.push_back(feature);
          ids.push_back(patch);
        }
        ids.push_back(text_.id_of(kRowEnd));
      }
      ids.push_back(text_.id_of(kImageEnd));
    }
    prompt.images.push_back(std::move(added));
  }

  // The caller's own ids, whose patch tokens take the images' features in order.
  void move_slots_into(const std::vector<int32_t>& ids, Prompt& prompt) const {
    const int32_t patch = text_.id_of(kPatch);
    if (std::ranges::count(ids, patch) != std::ranges::count(prompt.token_ids, patch)) {
      fail("input_ids holds {} {} tokens, but the images need {}", std::ranges::count(ids, patch), kPatch,
           std::ranges::count(prompt.token_ids, patch));
    }
    auto next = ids.begin();
    for (PromptImage& image : prompt.images) {
      for (int32_t& position : image.positions) {
        next = std::find(next, ids.end(), patch);
        position = static_cast<int32_t>(next++ - ids.begin());
      }
    }
    prompt.token_ids = ids;
  }

  CropConfig crops_;
  TextFiles text_;
  ImagePreparer images_;
};

}  // namespace

std::vector<std::string> image_tokens() {
  return {std::string(kImageStart), std::string(kImageEnd), std::string(kPatch), std::string(kRowEnd),
          "<|image|>"};
}

std::unique_ptr<PromptFormat> make_prompt_format(const CropConfig& crops, const TextFiles& text) {
  return std::make_unique<MolmoFormat>(crops, text);
}

}  // namespace shoal::molmo
