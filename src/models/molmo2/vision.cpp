#include "models/molmo2/vision.h"

#include <algorithm>

#include "base/error.h"
#include "layers/patch_windows.h"
#include "models/shared/config_keys.h"

namespace shoal::molmo2 {
namespace {

// Pooled features are held, and projected only when a step shows them.
class VisionEncoder final : public ImageEncoder {
 public:
  VisionEncoder(const VisionSpec& spec, Loader& loader)
      : cropper_(spec.cropper),
        max_features_(cropper_.feature_count(cropper_.largest_tiling())),
        tower_(spec.tower, loader),
        pool_(spec.pool, loader),
        projector_(spec.projector, loader),
        pooled_(loader.allocate(max_features_ * pool_.outputs() * size_of(DType::f32))) {}

  ImageInput largest_input() const override {
    return {.crop_count = 1 + cropper_.crops.max_tiles, .grid = cropper_.largest_tiling()};
  }

  // A window may reach into several tiles, so every rank needs the patches of all.
  void encode(Runtime& runtime, const ImageInput& image) override {
    const Windows windows = Windows::of(cropper_.windows_of(image.grid));
    expect(std::ssize(windows.numbers) <= max_features_, "an image within the plan");
    row_of_feature_ = inverse_of(windows.numbers);
    Workspace::Frame frame(runtime.workspace);
    const Tensor patches = frame.floats(image.crop_count * cropper_.crops.patch_count(), tower_.outputs());
    tower_.passes().run(runtime, image.crop_count, patches,
                        [&](Range crops, Tensor output) { tower_.apply(runtime, image, crops, output); });
    const int32_t* sources = frame.upload(windows.items, max_features_ * window_size());
    Range features;
    for (const auto& [rows, count] : windows.groups) {
      features = {features.end, features.end + count};
      pool(runtime, patches, sources + rows.begin, rows.size() / count, pooled().row_range(features));
    }
  }

  void project(Runtime& runtime, const std::vector<int32_t>& features, Tensor output) const override {
    std::vector<int32_t> rows(features.size());
    std::ranges::transform(features, rows.begin(), [&](int32_t feature) { return row_of_feature_[feature]; });
    Workspace::Frame frame(runtime.workspace);
    projector_.apply(runtime, frame.gather(pooled(), frame.upload(rows), output.rows), output);
  }

 private:
  Tensor pooled() const { return Tensor::of(pooled_.data<float>(), max_features_, pool_.outputs()); }
  int64_t window_size() const { return cropper_.window_rows * cropper_.window_columns; }

  // Windows of `size` patches. The dry run takes whole passes, since no one tiling has the most of each size.
  void pool(Runtime& runtime, Tensor patches, const int32_t* sources, int64_t size, Tensor features) const {
    const int64_t per_pass = std::min(ceil_div(runtime.encoder_pass_rows(), window_size()), max_features_);
    if (runtime.workspace.is_dry_run()) {
      size = window_size();
      features.rows = per_pass;
    }
    for (int64_t pass = 0; pass < ceil_div(features.rows, per_pass); ++pass) {
      const Range some = nth_run(pass, per_pass, features.rows);
      Workspace::Frame frame(runtime.workspace);
      pool_.apply(runtime, frame.gather(patches, sources + (some.begin * size), some.size() * size),
                  features.row_range(some));
    }
  }

  Cropper cropper_;
  int64_t max_features_;
  CropTower tower_;
  AttentionPool pool_;
  Mlp projector_;
  Memory pooled_;
  std::vector<int32_t> row_of_feature_;  // in `pooled_`
};

HeadsSpec read_heads(const JsonObject& config) {
  return checked_heads(config, {config.count("num_attention_heads", 16),
                                config.count("num_key_value_heads", 16), config.count("head_dim", 72)});
}

}  // namespace

VisionSpec describe_vision(const ModelSource& source, ModelDescription& model) {
  const JsonObject& config = source.config;
  const bool is_published = !config.has("vision_config");
  const JsonObject vision = config.object(is_published ? "vit_config" : "vision_config");
  const JsonObject adapter = config.object("adapter_config");
  vision.require_neutral("num_channels", "3");
  molmo::EncoderConfig encoder = {.width = vision.count("hidden_size", 1152),
                                  .mlp_width = vision.count("intermediate_size", 4304),
                                  .block_count = read_layer_count(vision, 25),
                                  .heads = read_heads(vision),
                                  .epsilon = vision.positive("layer_norm_eps", 1e-6),
                                  .activation = read_activation(vision, "hidden_act", "gelu_pytorch_tanh"),
                                  .attention_bias = bias_if(vision.get("attention_bias", true))};
  encoder.read_taps(adapter, adapter.has("vit_layers") ? "vit_layers" : "vision_feature_layer", {24, 18});
  // Those count SigLIP's last blocks, and do not store them.
  if (is_published) encoder.block_count = std::ranges::max(encoder.tapped_blocks) + 1;
  adapter.require_neutral("hidden_size", std::to_string(encoder.width));
  adapter.require_neutral("text_hidden_size", std::to_string(model.hidden_size));

  const Cropper cropper = Cropper::read(source, vision);
  const molmo::CropConfig& crops = cropper.crops;
  const TableScope backbone(model.tensors, "model.vision_backbone.");
  const TableScope image_vit = backbone.inside("image_vit.").at(Site::in_crop_encoder());
  VisionSpec spec = {.cropper = cropper,
                     .tower = {.grid = {crops.patches_across(), crops.patches_across()},
                               .patch_embedding = image_vit.whole_linear("patch_embedding", encoder.width,
                                                                         crops.patch_values(), Bias::with),
                               .position_table = image_vit.floats("positional_embedding",
                                                                  {crops.patch_count(), encoder.width})},
                     .pool = molmo::describe_pool(
                         backbone, read_heads(adapter), encoder.width * std::ssize(encoder.tapped_blocks),
                         encoder.width, bias_if(adapter.get("attention_bias", true))),
                     .projector = molmo::describe_projector(
                         backbone, encoder.width, adapter.count("intermediate_size", 18944),
                         model.hidden_size, bias_if(adapter.get("mlp_bias", false)))};
  spec.projector.activation = read_activation(adapter, "hidden_act", "silu");
  molmo::add_blocks(image_vit, encoder, spec.tower);
  model.image_limit_flag = "--max-crops";
  return spec;
}

std::unique_ptr<ImageEncoder> load_vision(const VisionSpec& spec, Loader& loader) {
  return std::make_unique<VisionEncoder>(spec, loader);
}

}  // namespace shoal::molmo2
