#include "models/smolvlm/vision.h"

#include <algorithm>

#include "base/error.h"
#include "layers/crop_passes.h"
#include "layers/vision_block.h"
#include "models/shared/config_keys.h"

namespace shoal::smolvlm {
namespace {

// Patches come in the order of PatchGrid, so that the pixel shuffle only has to join neighbouring rows.
std::vector<float> in_order_of_patches(const std::vector<float>& table, const Tiler& tiler) {
  const PatchGrid grid = {tiler.patches_across(), tiler.patches_across(), tiler.patches.merge};
  const int64_t width = std::ssize(table) / grid.count();
  std::vector<float> ordered(table.size());
  for (int64_t patch = 0; patch < grid.count(); ++patch) {
    const auto [row, column] = grid.place_of(patch);
    std::copy_n(&table[((row * grid.columns) + column) * width], width, &ordered[patch * width]);
  }
  return ordered;
}

class VisionEncoder final : public PlainImageEncoder {
 public:
  VisionEncoder(const VisionSpec& spec, Loader& loader)
      : PlainImageEncoder(loader, spec.tiler.max_crops() * spec.tiler.crop_tokens(),
                          loader.spec(spec.connector.weights.front()).shape.front()),
        tiler_(spec.tiler),
        passes_{tiler_.crop_patches(), loader.shard().deals_crops},
        patch_embedding_(spec.patch_embedding, loader),
        positions_(loader.upload(in_order_of_patches(loader.read_floats(spec.position_table), tiler_))),
        output_norm_(spec.output_norm, loader),
        connector_(spec.connector, loader) {
    for (const VisionBlockSpec& block : spec.blocks) blocks_.emplace_back(block, loader);
  }

  ImageInput largest_input() const override { return {.crop_count = tiler_.max_crops()}; }

  void encode(Runtime& runtime, const ImageInput& image) override {
    expect(image.crop_count <= tiler_.max_crops(), "an image within the plan");
    const int64_t patches = tiler_.crop_patches();
    const int64_t tokens = tiler_.crop_tokens();
    passes_.run(
        runtime, image.crop_count, held({0, image.crop_count * tokens}), [&](Range crops, Tensor features) {
          Workspace::Frame frame(runtime.workspace);
          const Tensor pixels = upload_patches(
              runtime, frame, image, {crops.begin * patches, crops.end * patches}, tiler_.patches.values());
          const Tensor hidden = frame.floats(pixels.rows, patch_embedding_.outputs());
          patch_embedding_.apply(runtime, pixels, hidden);
          runtime.device.add_rows(Tensor::of(positions_.data<float>(), patches, hidden.cols),
                                  frame.upload(rows_within_crops(crops.size(), patches)), 1, hidden);
          for (const VisionBlock& block : blocks_) block.apply(runtime, hidden, /*angles=*/{}, crops.size());
          output_norm_.apply(runtime, hidden, hidden);
          connector_.apply(runtime, hidden.in_rows_of(hidden.cols * patches / tokens), features);
        });
  }

 private:
  const Tiler& tiler_;
  CropPasses passes_;
  Linear patch_embedding_;
  Memory positions_;
  std::vector<VisionBlock> blocks_;
  Norm output_norm_;
  Linear connector_;
};

Tiler read_tiler(const ModelSource& source, const JsonObject& vision) {
  const PatchFormat patches = {.size = read_patch_size(vision, 32),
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

}  // namespace

VisionSpec describe_vision(const ModelSource& source, const std::string& prefix, ModelDescription& model) {
  const JsonObject vision = source.config.object("vision_config");
  vision.require_neutral("num_channels", "3");
  const Tiler tiler = read_tiler(source, vision);
  const int64_t width = vision.count("hidden_size", 1152);
  const int64_t patch = tiler.patches.size;
  const HeadsSpec heads = plain_heads(vision, width, vision.count("num_attention_heads", 16));
  const Partition mlp_width = Partition::blocks(vision.count("intermediate_size", 3072));

  const TableScope root(model.tensors, prefix, Site::in_crop_encoder());
  const TableScope encoder = root.inside("vision_model.");
  VisionSpec spec = {.tiler = tiler,
                     .patch_embedding = encoder.patch_embedding("embeddings.patch_embedding",
                                                                {width, kChannels, patch, patch}),
                     .position_table = encoder.floats("embeddings.position_embedding.weight",
                                                      {tiler.crop_patches(), width})};
  for (int64_t index = 0; index < read_layer_count(vision, 12); ++index) {
    spec.blocks.push_back(
        siglip_block(encoder.inside(fmt::format("encoder.layers.{}.", index)), vision, heads, mlp_width));
  }
  spec.output_norm = encoder.layer_norm("post_layernorm", width, vision.positive("layer_norm_eps", 1e-6));
  spec.connector = root.whole_linear("connector.modality_projection.proj", model.hidden_size,
                                     width * tiler.patches.merge * tiler.patches.merge, Bias::without);
  model.image_limit_flag = "--longest-edge";
  return spec;
}

std::unique_ptr<ImageEncoder> load_vision(const VisionSpec& spec, Loader& loader) {
  return std::make_unique<VisionEncoder>(spec, loader);
}

}  // namespace shoal::smolvlm
