#include "models/smolvlm/smolvlm.h"

#include <utility>

#include "base/error.h"
#include "layers/tile_encoder.h"
#include "models/llama/llama.h"
#include "models/shared/marked_format.h"
#include "models/shared/siglip.h"
#include "models/shared/vision_language_model.h"
#include "models/smolvlm/tiles.h"

namespace shoal {
namespace smolvlm {
namespace {

constexpr const char* kImageToken = "<image>";
constexpr const char* kAroundImage = "<fake_token_around_image>";
constexpr const char* kOverview = "<global-img>";

class SmolVlmFormat final : public MarkedFormat {
 public:
  SmolVlmFormat(std::string family, const TextFiles& text, const Tiler& tiler, int32_t image_id)
      : MarkedFormat(std::move(family), text, kImageToken, image_id), tiler_(tiler) {}

 private:
  ImageInput preprocess(const Image& image) const override { return tiler_.cut(image); }

  int64_t slot_count(const PromptImage& image) const override {
    return tiler_.grid_for(image.width, image.height).crop_count() * tiler_.crop_tokens();
  }

  std::string text_of_image(const PromptImage& image) const override {
    const std::string slots = repeated(kImageToken, tiler_.crop_tokens());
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

  Tiler tiler_;
};

Tiler read_tiler(const ModelSource& source, const JsonObject& vision) {
  const PatchFormat patches = {.size = read_patch_size(vision),
                               .merge = source.config.count("scale_factor", 2, /*max=*/64),
                               .mean = {0.5F, 0.5F, 0.5F},
                               .deviation = {0.5F, 0.5F, 0.5F}};
  const Tiler tiler = Tiler::read(source, patches);
  const int64_t across = vision.count("image_size", 224) / patches.size;
  if (across == 0 || across % patches.merge != 0) {
    source.config.reject("scale_factor",
                         fmt::format("must divide the {} patches along a tile's side", across));
  }
  if (tiler.patches_across() != across) {
    fail(
        "{}: the processor's max_image_size is {} pixels, which is not the vision encoder's {} patches of {}",
        source.folder.string(), tiler.tile_size, across, patches.size);
  }
  JsonObject::load_if_present(source.folder / "processor_config.json")
      .require_neutral("image_seq_len", std::to_string(tiler.crop_tokens()));
  return tiler;
}

TileEncoderSpec describe_encoder(const TableScope& root, const JsonObject& vision, const Tiler& tiler,
                                 int64_t outputs) {
  const TableScope encoder = root.inside("vision_model.");
  const int64_t merge = tiler.patches.merge;
  return {.tower = siglip_tower(encoder, vision, {tiler.patches_across(), tiler.patches_across(), merge}),
          .merger = {.patch_norms = {siglip_output_norm(encoder, vision)},
                     .linear = root.whole_linear("connector.modality_projection.proj", outputs,
                                                 vision.count("hidden_size") * merge * merge, Bias::without)},
          .outputs = outputs,
          .max_crops = tiler.max_crops()};
}

std::unique_ptr<Model> describe(const ModelSource& source) {
  const JsonObject& config = source.config;
  const auto text_config = config.required<JsonObject>("text_config");
  // A model that was saved without its head has no prefix.
  const std::string prefix = source.prefix_of("text_model.norm.weight", {"model.", ""});
  const bool may_tie =
      config.get("tie_word_embeddings", false) || text_config.get("tie_word_embeddings", false);
  TextDecoder text = describe_standard_decoder(
      source, text_config, nested_llama_dialect(text_config, "llama"), prefix + "text_model.", may_tie);
  ModelDescription& model = text.description;
  model.image_limit_flag = "--longest-edge";

  const JsonObject vision =
      with_defaults(config.object("vision_config"),
                    R"({"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32})");
  const Tiler tiler = read_tiler(source, vision);
  const TileEncoderSpec encoder =
      describe_encoder({model.tensors, prefix, Site::in_crop_encoder()}, vision, tiler, model.hidden_size);
  const auto image_id = static_cast<int32_t>(config.count("image_token_id", 128257));
  return vision_language_model(
      source, std::move(text),
      {.load_encoder = [=](Loader& loader) { return load_tile_encoder(encoder, loader); },
       .make_format =
           [=](const std::string& family, const TextFiles& files) {
             return std::make_unique<SmolVlmFormat>(family, files, tiler, image_id);
           },
       .stand_in = {.placed = {{image_id, kImageToken}},
                    .others = {kAroundImage, kOverview, "<end_of_utterance>"},
                    .chat_template = stand_in_template(kImageToken)}});
}

}  // namespace
}  // namespace smolvlm

Family smolvlm_family() {
  return {.model_types = {"idefics3", "smolvlm"},
          .describe = smolvlm::describe,
          .engine_options = smolvlm::tiling_options()};
}

}  // namespace shoal
