#include "models/shared/grid_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "base/units.h"
#include "engine/chat_format.h"
#include "models/shared/image_preparer.h"

namespace shoal {
namespace {

void append_image(PromptImage image, int32_t slot, Prompt& prompt) {
  const PatchGrid grid = image.input->grid.merged();
  const int32_t start = prompt.rotary_position(std::ssize(prompt.token_ids)).front();
  for (int32_t feature = 0; feature < grid.count(); ++feature) {
    const auto [row, column] = grid.place_of(feature);
    image.positions.push_back(static_cast<int32_t>(prompt.token_ids.size()));
    image.features.push_back(feature);
    prompt.token_ids.push_back(slot);
    prompt.rotary_positions.push_back(
        {start, start + static_cast<int32_t>(row), start + static_cast<int32_t>(column)});
  }
  image.replaces_tokens = true;
  prompt.images.push_back(std::move(image));
}

class GridFormat final : public ChatFormat {
 public:
  GridFormat(std::string family, const TextFiles& text, const GridModel::Vision& vision)
      : ChatFormat(std::move(family), text,
                   vision.tokens.start.text + vision.tokens.slot.text + vision.tokens.end.text),
        tokens_(vision.tokens),
        vision_(vision) {}

  Prompt make_prompt(const Request& request) const override {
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
      images.push_back(images_.prepare(source, preprocess,
                                       random_bits(random_bits(sizes.min_pixels, 0), sizes.max_pixels)));
      tokens += images.back().input->grid.merged().count();
    }
    return place_images(request.input_ids.empty() ? encode(request) : request.input_ids, tokens_.slot,
                        std::move(images));
  }

  bool has_chat_format() const override { return true; }
  bool takes_pixel_limits() const override { return true; }

  std::vector<int32_t> stop_ids() const override {
    std::vector<int32_t> ids = ChatFormat::stop_ids();
    for (const std::string& token : tokens_.stops) {
      if (const auto id = text().loaded != nullptr ? text().loaded->find(token) : std::nullopt) {
        ids.push_back(*id);
      }
    }
    return ids;
  }

 private:
  // The encoder's workspace is planned at the start.
  void require_room(const PatchGrid& grid) const {
    const int64_t most = vision_.encoder.max_patches / (grid.merge * grid.merge);
    if (grid.merged().count() <= most) return;
    fail(
        "the prompt is too long: this image takes {} tokens, and there is room for {}; lower max_pixels or "
        "--max-pixels, or raise {}",
        grid.merged().count(), most, most == vision_.context ? "--max-model-len" : "--max-request-pixels");
  }

  // Images precede a raw prompt that does not place them.
  std::vector<int32_t> encode(const Request& request) const {
    if (!request.prompt || !request.options.raw) return encode_conversation(request);
    std::vector<int32_t> ids = text().tokenizer().encode_with_special_tokens(*request.prompt);
    if (std::ranges::count(ids, tokens_.slot.id) > 0) return ids;
    for (size_t i = 0; i < request.images.size(); ++i) {
      ids.insert(ids.begin(), {tokens_.start.id, tokens_.slot.id, tokens_.end.id});
    }
    return ids;
  }

  const GridTokens& tokens_;
  const GridModel::Vision& vision_;
  ImagePreparer images_;
};

}  // namespace

GridTokens GridTokens::as_configured(const JsonObject& config) const {
  const auto read = [&](std::string_view key, const Token& usual) {
    return Token{usual.text, static_cast<int32_t>(config.count(key, usual.id))};
  };
  return {read("vision_start_token_id", start), read("image_token_id", slot),
          read("vision_end_token_id", end), stops};
}

Prompt place_images(const std::vector<int32_t>& ids, const GridTokens::Token& slot,
                    std::vector<PromptImage> images) {
  const auto token_count = [](const PromptImage& image) { return image.input->grid.merged().count(); };
  const int64_t slots = std::ranges::count(ids, slot.id);
  const bool is_expanded = slots != std::ssize(images);
  const auto refuse = [&] {
    fail("the prompt holds {} {} for {}; that token stands for an image, and cannot be part of the text",
         slots, slot.text, counted(std::ssize(images), "image"));
  };

  Prompt prompt;
  size_t placed = 0;
  for (auto id = ids.begin(); id != ids.end();) {
    if (*id != slot.id) {
      if (placed < images.size()) {
        prompt.rotary_positions.push_back(prompt.rotary_position(std::ssize(prompt.token_ids)));
      }
      prompt.token_ids.push_back(*id++);
      continue;
    }
    if (placed == images.size()) refuse();
    const int64_t run = is_expanded ? token_count(images[placed]) : 1;
    if (ids.end() - id < run || std::count(id, id + run, slot.id) != run) refuse();
    id += run;
    append_image(std::move(images[placed++]), slot.id, prompt);
  }
  if (placed < images.size()) refuse();
  return prompt;
}

void GridModel::Vision::plan_for_any_image(const EngineOptions& options, ModelDescription& model) {
  context = options.max_model_len.value_or(model.max_positions);
  const int64_t most_pixels = std::max(images.max_pixels, options.max_request_pixels.value_or(0));
  encoder.max_patches = images.within(std::nullopt, most_pixels).max_patches(context);
  add_workspace(encoder, model);
  model.image_limit_flag = "--max-pixels";
}

GridModel::GridModel(ModelDescription description, DecoderSpec decoder, Vision vision)
    : Model(std::move(description), std::move(decoder)), vision_(std::move(vision)) {}

std::unique_ptr<ImageEncoder> GridModel::load_image_encoder(Loader& loader) const {
  return load_grid_encoder(vision_.encoder, loader);
}

std::unique_ptr<PromptFormat> GridModel::prompt_format(const TextFiles& text) const {
  return std::make_unique<GridFormat>(description().family, text, vision_);
}

StandInText GridModel::stand_in_text() const {
  const auto& [start, slot, end, stops] = vision_.tokens;
  return {.size = description().vocabulary_size,
          .placed = {{start.id, start.text}, {slot.id, slot.text}, {end.id, end.text}},
          .others = stops,
          .chat_template =
              "{% for turn in messages %}{{ turn.role }}: {% for part in turn.content %}"
              "{{ part.text if part.type == 'text' else '" +
              start.text + slot.text + end.text + "' }}{% endfor %} {% endfor %}assistant:"};
}

}  // namespace shoal
