#include "models/internvl/internvl.h"

#include <utility>

#include "models/internvl/vision.h"
#include "models/llama/llama.h"
#include "models/shared/marked_format.h"
#include "models/shared/vision_language_model.h"

namespace shoal {
namespace internvl {
namespace {

constexpr const char* kImageStart = "<img>";
constexpr const char* kSlot = "<IMG_CONTEXT>";
constexpr const char* kImageEnd = "</img>";
constexpr int32_t kUsualSlotId = 151667;

class InternVlFormat final : public MarkedFormat {
 public:
  InternVlFormat(std::string family, const TextFiles& text, const std::string& mark, const Tiling& tiling,
                 int32_t slot_id)
      : MarkedFormat(std::move(family), text, mark, slot_id), tiling_(tiling) {}

 private:
  ImageInput preprocess(const Image& image) const override { return tiling_.cut(image); }
  int64_t slot_count(const PromptImage& image) const override {
    return tiling_.crop_count(tiling_.grid_for(image.width, image.height).count()) *
           tiling_.patch_grid().merged().count();
  }
  std::string text_of_image(const PromptImage& image) const override {
    return kImageStart + repeated(kSlot, slot_count(image)) + kImageEnd;
  }

  Tiling tiling_;
};

std::unique_ptr<Model> describe(const ModelSource& source) {
  const JsonObject& config = source.config;
  const bool original = is_original(config);
  const auto text_config = config.required<JsonObject>(original ? "llm_config" : "text_config");
  TextDecoder text = describe_standard_decoder(
      source, text_config, nested_llama_dialect(text_config, "qwen2"), language_model_prefix(source),
      original ? text_config.get("tie_word_embeddings", false) : may_tie_embeddings(source));
  text.description.image_limit_flag = "--max-dynamic-patch";
  const Tiling tiling = Tiling::read(source, config.required<JsonObject>("vision_config"));
  const TileEncoderSpec encoder = describe_encoder(source, tiling, text.description);

  const std::string mark = original ? "<image>" : kSlot;
  const auto slot_id = static_cast<int32_t>(
      config.count("image_token_id", std::min<int64_t>(kUsualSlotId, text.description.vocabulary_size - 1)));
  const auto make_format = [=](const std::string& family, const TextFiles& files) {
    // The original leaves that id to the tokenizer.
    const bool asks = original && files.loaded != nullptr;
    return std::make_unique<InternVlFormat>(family, files, mark, tiling, asks ? files.id_of(kSlot) : slot_id);
  };
  return vision_language_model(
      source, std::move(text),
      {.load_encoder = [=](Loader& loader) { return load_tile_encoder(encoder, loader); },
       .make_format = make_format,
       .stand_in = {.placed = {{slot_id, kSlot}},
                    .others = {kImageStart, kImageEnd},
                    .chat_template = stand_in_template(mark)}});
}

}  // namespace
}  // namespace internvl

Family internvl_family() {
  return {.model_types = {"internvl", "internvl_chat"},
          .describe = internvl::describe,
          .engine_options = {internvl::max_tiles_option()}};
}

}  // namespace shoal
