#include "models/molmo2/prompt.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/molmo2/points.h"
#include "models/shared/marked_format.h"

namespace shoal::molmo2 {
namespace {

constexpr const char* kMark = "<|image|>";
constexpr const char* kImageStart = "<im_start>";
constexpr const char* kOverviewStart = "<low_res_im_start>";
constexpr const char* kImageEnd = "<im_end>";
constexpr const char* kSlot = "<im_patch>";
constexpr const char* kRowEnd = "<im_col>";

// A prompt's images all run in one step. Its memory is planned for so many of the largest, within these
// bounds but for at least two.
constexpr int64_t kPlannedImages = 8;
constexpr Range kPlannedTokens = {4096, 12288};

struct Wording {
  int32_t slot_id = 0;
  std::string overview_start;
  bool ends_overview_rows = false;
  bool ends_tile_rows = false;
  int64_t max_block_tokens = 0;
};

// The start of a sequence, which the processor writes itself.
std::string first_token(const TextFiles& text) {
  const auto named = text.loaded != nullptr
                         ? ChatTemplate::load(text.folder, {{"{{ bos_token or eos_token }}", "Molmo2"}})
                         : std::nullopt;
  return named ? named->render(OrderedJson::object()) : "";
}

class Molmo2Format final : public MarkedFormat {
 public:
  Molmo2Format(std::string family, const TextFiles& text, const Cropper& cropper, const Wording& wording)
      : MarkedFormat(std::move(family), text, kMark, wording.slot_id),
        cropper_(cropper),
        wording_(wording),
        first_token_(first_token(text)) {}

  Prompt make_prompt(const Request& request) const override {
    Prompt prompt = MarkedFormat::make_prompt(request);
    if (prompt.images.empty()) return prompt;
    BidirectionalBlock block;
    for (PromptImage& image : prompt.images) {
      image.replaces_tokens = false;
      // With the tokens that open and close it, as far as a caller's own ids have them.
      const int64_t earliest = block.runs.empty() ? 0 : block.runs.back().end;
      const int64_t end = image.positions.back() + (wording_.ends_tile_rows ? 3 : 2);
      block.runs.push_back({std::max<int64_t>(image.positions.front() - 1, earliest),
                            std::min(end, std::ssize(prompt.token_ids))});
    }
    if (const int64_t tokens = block.extent().size(); tokens > wording_.max_block_tokens) {
      fail(
          "the prompt has {} tokens from its first image to its last, which must run in one step, and there "
          "is room for {}; "
          "raise --max-num-batched-tokens to {}, or lower --max-crops",
          tokens, wording_.max_block_tokens, tokens);
    }
    prompt.blocks = {block};
    return prompt;
  }

  OutputParser output_parser(const Prompt& prompt, const GenerationOptions& /*options*/) const override {
    if (prompt.images.empty()) return {};
    std::vector<ImageSize> sizes;
    sizes.reserve(prompt.images.size());
    for (const PromptImage& image : prompt.images) sizes.push_back({image.width, image.height});
    return {[sizes](Result& result) { add_points_of_text(sizes, result); }};
  }

 private:
  ImageInput preprocess(const Image& image) const override { return cropper_.cut(image); }

  int64_t slot_count(const PromptImage& image) const override {
    return cropper_.feature_count(cropper_.tiling_for(image.width, image.height));
  }

  std::string text_of_image(const PromptImage& image) const override {
    const auto rows_of = [&](const PatchGrid& tiling, bool ends_rows) {
      const PatchGrid view = cropper_.view_of(tiling);
      return repeated(repeated(kSlot, view.columns) + (ends_rows ? kRowEnd : ""), view.rows) + kImageEnd;
    };
    return wording_.overview_start + rows_of({1, 1}, wording_.ends_overview_rows) + kImageStart +
           rows_of(cropper_.tiling_for(image.width, image.height), wording_.ends_tile_rows);
  }

  std::vector<int32_t> tokenize(const std::string& prompt, bool is_raw) const override {
    const bool has_first = prompt.starts_with(first_token_);
    return MarkedFormat::tokenize(has_first ? prompt : first_token_ + prompt, is_raw || !has_first);
  }

  Cropper cropper_;
  Wording wording_;
  std::string first_token_;
};

}  // namespace

VisionParts describe_prompts(const ModelSource& source, const Cropper& cropper, ModelDescription& model) {
  // Each row may have a token more, and the template numbers the images.
  const int64_t image_tokens = cropper.feature_count(cropper.largest_tiling()) +
                               cropper.view_of({cropper.crops.max_tiles + 1, 1}).rows;
  model.max_block_tokens =
      std::max({std::clamp(kPlannedImages * image_tokens, kPlannedTokens.begin, kPlannedTokens.end),
                2 * image_tokens, source.options.max_num_batched_tokens.value_or(0)});

  const JsonObject& config = source.config;
  const JsonObject processor = JsonObject::load_if_present(source.folder / "processor_config.json");
  const bool ends_rows = processor.get("image_use_col_tokens", true);
  const Wording wording = {
      .slot_id = static_cast<int32_t>(config.count("image_patch_id", 151938)),
      .overview_start = processor.get("use_single_crop_start_token", true) ? kOverviewStart : kImageStart,
      .ends_overview_rows = processor.get("use_single_crop_col_tokens", ends_rows),
      .ends_tile_rows = ends_rows,
      .max_block_tokens = model.max_block_tokens};
  return {.make_format =
              [=](const std::string& family, const TextFiles& files) {
                return std::make_unique<Molmo2Format>(family, files, cropper, wording);
              },
          .stand_in = {.placed = {{wording.slot_id, kSlot}},
                       .others = {kMark, kImageStart, kOverviewStart, kImageEnd, kRowEnd},
                       .chat_template = stand_in_template(kMark)}};
}

}  // namespace shoal::molmo2
