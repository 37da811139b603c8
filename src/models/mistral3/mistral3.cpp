#include "models/mistral3/mistral3.h"

#include <algorithm>
#include <utility>

#include "layers/grid_encoder.h"
#include "models/llama/llama.h"
#include "models/shared/image_processor.h"
#include "models/shared/marked_format.h"
#include "models/shared/vision_language_model.h"

namespace shoal {
namespace mistral3 {
namespace {

constexpr const char* kSlot = "[IMG]";
constexpr const char* kRowEnd = "[IMG_BREAK]";
constexpr const char* kImageEnd = "[IMG_END]";
constexpr double kVisionEpsilon = 1e-5;

// An image shrinks to fit the limits, and then grows to whole squares of patches.
struct Scaling {
  PatchGrid grid_for(int64_t width, int64_t height) const {
    const auto share = [](int64_t side, int64_t most) {
      return static_cast<double>(side) / static_cast<double>(most);
    };
    const double ratio = std::max({share(width, max_width), share(height, max_height), 1.0});
    const auto patches_along = [&](int64_t side) {
      const auto pixels = std::max<int64_t>(static_cast<int64_t>(static_cast<double>(side) / ratio), 1);
      return ceil_div(pixels, patches.size * patches.merge) * patches.merge;
    };
    return {patches_along(height), patches_along(width), patches.merge};
  }

  PatchFormat patches;
  Filter filter = Filter::bicubic;
  int64_t max_width = 0;
  int64_t max_height = 0;
};

Scaling read_scaling(const ModelSource& source, const JsonObject& vision) {
  const PatchFormat patches = {.size = read_patch_size(vision, 16),
                               .merge = source.config.count("spatial_merge_size", 2, /*max=*/16),
                               .mean = kClipMean,
                               .deviation = kClipDeviation};
  const JsonObject outer = JsonObject::load_if_present(source.folder / "processor_config.json");
  outer.require_neutral("patch_size", std::to_string(patches.size));
  outer.require_neutral("spatial_merge_size", std::to_string(patches.merge));
  const JsonObject processor = load_processor(source.folder);
  processor.require_neutral("do_resize", "true");
  processor.require_neutral("do_center_crop", "false");
  const auto read_limit = [&](std::string_view side) {
    const JsonObject size = processor.object("size");
    return longest_edge_option()
        .value_in<int64_t>(source.options)
        .value_or(size.count(size.has("longest_edge") ? "longest_edge" : side,
                             vision.count("image_size", 1024, kMaxEdge), kMaxEdge));
  };
  return {with_colours(patches, processor), read_filter(processor, Filter::bicubic), read_limit("width"),
          read_limit("height")};
}

class Mistral3Format final : public MarkedFormat {
 public:
  Mistral3Format(std::string family, const TextFiles& text, const Scaling& scaling, int32_t slot_id)
      : MarkedFormat(std::move(family), text, kSlot, slot_id), scaling_(scaling) {}

 private:
  ImageInput preprocess(const Image& image) const override {
    const PatchGrid grid = scaling_.grid_for(image.width, image.height);
    const int64_t size = scaling_.patches.size;
    return cut_patches(
        resize(image, grid.columns * size, grid.rows * size, scaling_.filter, Resizer::torchvision),
        scaling_.patches);
  }
  int64_t slot_count(const PromptImage& image) const override {
    return scaling_.grid_for(image.width, image.height).merged().count();
  }
  std::string text_of_image(const PromptImage& image) const override {
    const PatchGrid grid = scaling_.grid_for(image.width, image.height).merged();
    const std::string row = repeated(kSlot, grid.columns);
    return repeated(row + kRowEnd, grid.rows - 1) + row + kImageEnd;
  }

  Scaling scaling_;
};

// The row takes the even ones of a whole head's frequencies, and the column the odd ones.
RotarySpec pixtral_rotary(int64_t head_size, double theta) {
  const std::vector<float> all = plain_rotary(head_size, theta).frequencies;
  RotarySpec rotary;
  for (const int32_t axis : {1, 2}) {
    for (size_t pair = axis - 1; pair < all.size(); pair += 2) {
      rotary.frequencies.push_back(all[pair]);
      rotary.axes.push_back(axis);
    }
  }
  return rotary;
}

GridEncoderSpec describe_pixtral(const ModelSource& source, const JsonObject& vision, const Scaling& scaling,
                                 TensorTable& table) {
  vision.require_neutral("model_type", R"("pixtral")");
  vision.require_neutral("num_channels", "3");
  const TableScope tower(table, part_prefix(source, "vision_tower.", "ln_pre.weight"));
  const int64_t width = vision.count("hidden_size", 1024);
  const int64_t patch = scaling.patches.size;
  const HeadsSpec heads = grid_heads(vision, width, vision.count("num_attention_heads", 16));
  GridEncoderSpec spec = {
      .width = width,
      .merge = scaling.patches.merge,
      .max_patches = scaling.grid_for(scaling.max_width, scaling.max_height).count(),
      .rotary = pixtral_rotary(heads.size, read_grid_theta(vision)),
      .patch_embedding = tower.patch_embedding("patch_conv", {width, kChannels, patch, patch}, Bias::without),
      .input_norm = tower.rms_norm("ln_pre", width, kVisionEpsilon)};
  const int64_t count = read_layer_count(vision, 24);
  const int64_t last = read_feature_block(source.config, "vision_feature_layer", count);
  for (int64_t index = 0; index < count; ++index) {
    const TableScope scope = tower.inside(fmt::format("transformer.layers.{}.", index))
                                 .at({index <= last ? Site::input : Site::unused});
    spec.blocks.push_back(
        {.attention_norm = scope.rms_norm("attention_norm", width, kVisionEpsilon),
         .heads = heads,
         .query_key_value = separate_query_key_value(scope.inside("attention."), heads, width, Bias::without),
         .output = scope.split_inputs("attention.o_proj", width, heads.queries()),
         .mlp_norm = scope.rms_norm("ffn_norm", width, kVisionEpsilon),
         .mlp = standard_mlp(scope.inside("feed_forward."), width, vision.count("intermediate_size", 4096),
                             read_activation(vision, "hidden_act", "gelu"), Bias::without)});
  }
  spec.blocks.resize(last + 1);
  return spec;
}

MergerSpec describe_projector(const ModelSource& source, const GridEncoderSpec& encoder, double epsilon,
                              TensorTable& table) {
  const TableScope scope(table, part_prefix(source, "multi_modal_projector.", "norm.weight"));
  const int64_t width = encoder.width;
  return {
      .patch_norms = {scope.rms_norm("norm", width, epsilon)},
      .join = MergerSpec::Join::by_channel,
      .linear = scope.whole_linear("patch_merger.merging_layer", width, width * encoder.merge * encoder.merge,
                                   Bias::without),
      .mlp = scope.plain_mlp("linear_1", "linear_2", width, Partition::blocks(encoder.outputs),
                             encoder.outputs, read_activation(source.config, "projector_hidden_act", "gelu"),
                             bias_if(source.config.get("multimodal_projector_bias", false)))};
}

std::unique_ptr<Model> describe(const ModelSource& source) {
  const JsonObject& config = source.config;
  const auto text_config = config.required<JsonObject>("text_config");
  TextDecoder text =
      describe_standard_decoder(source, text_config, nested_llama_dialect(text_config, "mistral"),
                                language_model_prefix(source), may_tie_embeddings(source));
  ModelDescription& model = text.description;
  model.image_limit_flag = "--longest-edge";

  const auto vision = config.required<JsonObject>("vision_config");
  const Scaling scaling = read_scaling(source, vision);
  GridEncoderSpec encoder = describe_pixtral(source, vision, scaling, model.tensors);
  encoder.outputs = model.hidden_size;
  encoder.merger = describe_projector(source, encoder, text.decoder.final_norm.epsilon, model.tensors);
  const auto slot_id =
      static_cast<int32_t>(config.count("image_token_id", config.count("image_token_index", 10)));
  return vision_language_model(
      source, std::move(text),
      {.load_encoder = [=](Loader& loader) { return load_grid_encoder(encoder, loader); },
       .make_format =
           [=](const std::string& family, const TextFiles& files) {
             return std::make_unique<Mistral3Format>(family, files, scaling, slot_id);
           },
       .stand_in = {.placed = {{slot_id, kSlot}},
                    .others = {kRowEnd, kImageEnd},
                    .chat_template = stand_in_template(kSlot)}});
}

}  // namespace
}  // namespace mistral3

Family mistral3_family() {
  return {
      .model_types = {"mistral3"}, .describe = mistral3::describe, .engine_options = {longest_edge_option()}};
}

}  // namespace shoal
