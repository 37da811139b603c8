#include "models/shared/grid_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "models/shared/vision_language_model.h"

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

}  // namespace

GridTokens GridTokens::as_configured(const JsonObject& config) const {
  const auto read = [&](std::string_view key, const Token& usual) {
    return Token{usual.text, static_cast<int32_t>(config.count(key, usual.id))};
  };
  return {read("vision_start_token_id", start), read("image_token_id", slot),
          read("vision_end_token_id", end), stops};
}

void leave_room_for_pages(EngineOptions& options) {
  constexpr int64_t kLargestUsualPage = 1'605'632;
  if (!options.max_pixels && !options.max_request_pixels) options.max_request_pixels = kLargestUsualPage;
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
  model.image_limit_flag = "--max-pixels";
}

std::unique_ptr<Model> grid_model(const ModelSource& source, TextDecoder text, GridModel::Vision vision) {
  text.description.family = source.config.required<std::string>("model_type");
  vision.plan_for_any_image(source.options, text.description);
  return std::make_unique<GridModel>(std::move(text.description), std::move(text.decoder), std::move(vision));
}

GridModel::GridModel(ModelDescription description, DecoderSpec decoder, Vision vision)
    : Model(std::move(description), std::move(decoder)), vision_(std::move(vision)) {}

std::unique_ptr<ImageEncoder> GridModel::load_image_encoder(Loader& loader) const {
  return load_grid_encoder(vision_.encoder, loader);
}

StandInText GridModel::stand_in_text() const {
  const auto& [start, slot, end, stops] = vision_.tokens;
  return {.size = description().vocabulary_size,
          .placed = {{start.id, start.text}, {slot.id, slot.text}, {end.id, end.text}},
          .others = stops,
          .chat_template = stand_in_template(start.text + slot.text + end.text)};
}

}  // namespace shoal
