#include "models/gemma3/gemma3.h"

#include <cmath>
#include <utility>

#include "base/error.h"
#include "layers/tile_encoder.h"
#include "models/shared/image_processor.h"
#include "models/shared/marked_format.h"
#include "models/shared/siglip.h"
#include "models/shared/vision_language_model.h"

namespace shoal {
namespace gemma3 {
namespace {

constexpr const char* kImageStart = "<start_of_image>";
constexpr const char* kSlot = "<image_soft_token>";
constexpr const char* kImageEnd = "<end_of_image>";

// Every image is stretched to one square.
struct Square {
  PatchGrid grid() const { return {side / patches.size, side / patches.size, patches.merge}; }

  int64_t side = 0;  // in pixels
  PatchFormat patches;
  Filter filter = Filter::bilinear;
};

Square read_square(const ModelSource& source, const JsonObject& vision) {
  constexpr std::string_view kTokensKey = "mm_tokens_per_image";
  const int64_t side = vision.count("image_size", 224, kMaxEdge);
  const int64_t across = side / read_patch_size(vision);
  const int64_t tokens = source.config.count(kTokensKey, 256);
  const int64_t tokens_across = std::llround(std::sqrt(tokens));
  if (tokens_across * tokens_across != tokens || across == 0 || across % tokens_across != 0) {
    source.config.reject(
        kTokensKey, fmt::format("must be the square of a divisor of the {} patches along a side", across));
  }
  JsonObject::load_if_present(source.folder / "processor_config.json")
      .require_neutral("image_seq_length", std::to_string(tokens));
  const JsonObject processor = load_processor(source.folder);
  require_square(processor, side);
  const PatchFormat patches = {.size = read_patch_size(vision),
                               .merge = across / tokens_across,
                               .mean = {0.5F, 0.5F, 0.5F},
                               .deviation = {0.5F, 0.5F, 0.5F}};
  return {side, with_colours(patches, processor), read_filter(processor, Filter::bilinear)};
}

class Gemma3Format final : public MarkedFormat {
 public:
  Gemma3Format(std::string family, const TextFiles& text, const Square& square, int32_t slot_id)
      : MarkedFormat(std::move(family), text, kImageStart, slot_id), square_(square) {}

  Prompt make_prompt(const Request& request) const override {
    Prompt prompt = MarkedFormat::make_prompt(request);
    for (const PromptImage& image : prompt.images) {
      const Range run = {image.positions.front(), image.positions.back() + 1};
      // Only input_ids can have these, and transformers would make other blocks of them.
      if (run.size() != slot_count(image) ||
          (!prompt.blocks.empty() && prompt.blocks.back().extent().end == run.begin)) {
        fail("each image's {} tokens must be a run of their own, between {} and {}", slot_count(image),
             kImageStart, kImageEnd);
      }
      prompt.blocks.push_back({{run}});
    }
    return prompt;
  }

 private:
  ImageInput preprocess(const Image& image) const override {
    ImageInput input;
    add_crop(resize(image, square_.side, square_.side, square_.filter, Resizer::torchvision), square_.patches,
             input);
    return input;
  }
  int64_t slot_count(const PromptImage& /*image*/) const override { return square_.grid().merged().count(); }
  std::string text_of_image(const PromptImage& image) const override {
    return fmt::format("\n\n{}{}{}\n\n", kImageStart, repeated(kSlot, slot_count(image)), kImageEnd);
  }

  Square square_;
};

// With only one crop, ranks share out its heads rather than the crops.
TileEncoderSpec describe_encoder(const ModelSource& source, const JsonObject& vision, const PatchGrid& grid,
                                 ModelDescription& model) {
  const TableScope tower(
      model.tensors,
      source.prefix_of("post_layernorm.weight", {"vision_tower.vision_model.", "vision_tower.",
                                                 "model.vision_tower.", "model.vision_tower.vision_model."}));
  const TableScope projector(model.tensors,
                             part_prefix(source, "multi_modal_projector.", "mm_soft_emb_norm.weight"));
  const int64_t width = vision.count("hidden_size");
  return {.tower = siglip_tower(tower, vision, grid),
          .merger = {.patch_norms = {siglip_output_norm(tower, vision)},
                     .join = MergerSpec::Join::mean,
                     .joined_norm = projector.rms_norm("mm_soft_emb_norm", width,
                                                       vision.positive("layer_norm_eps", 1e-6), kNormOffset),
                     .linear =
                         projector.transposed_linear("mm_input_projection_weight", model.hidden_size, width)},
          .outputs = model.hidden_size};
}

std::unique_ptr<Model> describe(const ModelSource& source) {
  const JsonObject& config = source.config;
  if (config.required<std::string>("model_type") == "gemma3_text") {
    return text_model(describe_text(
        source, config, source.prefix_of("norm.weight", {"model.", "", "language_model.model."})));
  }
  TextDecoder text = describe_text(source, config.object("text_config"), language_model_prefix(source));
  const JsonObject vision = with_defaults(
      config.object("vision_config"), R"({"hidden_size": 768, "num_attention_heads": 12, "patch_size": 16})");
  const Square square = read_square(source, vision);
  const TileEncoderSpec encoder = describe_encoder(source, vision, square.grid(), text.description);
  text.description.max_block_tokens = encoder.crop_features();

  const auto read_id = [&](const std::string& token, int64_t usual) {
    return static_cast<int32_t>(
        config.count(token + "_token_id", config.count(token + "_token_index", usual)));
  };
  const int32_t slot_id = read_id("image", 262144);
  return vision_language_model(
      source, std::move(text),
      {.load_encoder = [=](Loader& loader) { return load_tile_encoder(encoder, loader); },
       .make_format =
           [=](const std::string& family, const TextFiles& files) {
             return std::make_unique<Gemma3Format>(family, files, square, slot_id);
           },
       .stand_in = {.placed = {{read_id("boi", 255999), kImageStart},
                               {slot_id, kSlot},
                               {read_id("eoi", 256000), kImageEnd}},
                    .chat_template = stand_in_template(kImageStart)}});
}

}  // namespace
}  // namespace gemma3

Family gemma3_family() { return {.model_types = {"gemma3", "gemma3_text"}, .describe = gemma3::describe}; }

}  // namespace shoal
