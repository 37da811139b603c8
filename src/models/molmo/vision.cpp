#include "models/molmo/vision.h"

#include <fmt/format.h>

#include <algorithm>

namespace shoal::molmo {
namespace {

int64_t tapped_width(const EncoderConfig& encoder) {
  return encoder.width * std::ssize(encoder.tapped_blocks);
}
int64_t max_features(const CropConfig& crops) { return (crops.max_tiles + 1) * crops.feature_count(); }

VisionBlockSpec describe_block(const TableScope& scope, const EncoderConfig& encoder) {
  const HeadsSpec& heads = encoder.heads;
  const Partition inner = Partition::blocks(encoder.mlp_width);
  return {
      .attention_norm = scope.layer_norm("attention_norm", encoder.width, encoder.epsilon),
      .heads = heads,
      .query_key_value =
          fuse({scope.split_outputs("attention.wq", {heads.queries()}, encoder.width, encoder.attention_bias),
                scope.split_outputs("attention.wk", {heads.keys()}, encoder.width, encoder.attention_bias),
                scope.split_outputs("attention.wv", {heads.keys()}, encoder.width, encoder.attention_bias)}),
      .output = scope.split_inputs("attention.wo", encoder.width, heads.queries(), encoder.attention_bias),
      .mlp_norm = scope.layer_norm("ffn_norm", encoder.width, encoder.epsilon),
      .mlp = scope.plain_mlp("feed_forward.w1", "feed_forward.w2", encoder.width, inner, encoder.width,
                             encoder.activation)};
}

// The four patches of a feature are neighbours.
PatchGrid grid_of(const CropConfig& crops) {
  return {crops.patches_across(), crops.patches_across(), /*merge=*/2};
}

// Pooled features are held, and projected only when a step shows them. They are an eighth of the size then,
// and those that fall in the tiles' overlaps are never projected at all.
class VisionEncoder final : public ImageEncoder {
 public:
  VisionEncoder(const Config& config, const VisionSpec& spec, Loader& loader)
      : crops_(config.crops),
        tower_(spec.tower, loader),
        padding_embedding_(loader.floats(spec.padding_embedding)),
        pool_(spec.pool, loader),
        projector_(spec.projector, loader),
        pooled_(loader.allocate(max_features(crops_) * pool_.outputs() * int64_t{sizeof(float)})) {}

  ImageInput largest_input() const override {
    const int64_t crops = crops_.max_tiles + 1;
    return {.crop_count = crops, .coverage = std::vector<float>(crops * crops_.patch_count())};
  }

  void encode(Runtime& runtime, const ImageInput& image) override {
    const int64_t patches = crops_.patch_count();
    const Tensor all = pooled().row_range({0, image.crop_count * crops_.feature_count()});
    tower_.passes().run(runtime, image.crop_count, all, [&](Range crops, Tensor features) {
      Workspace::Frame frame(runtime.workspace);
      const Tensor tapped = frame.floats(crops.size() * patches, tower_.outputs());
      tower_.apply(runtime, image, crops, tapped);
      mark_padding(runtime, std::span(image.coverage).subspan(crops.begin * patches, tapped.rows), tapped);
      pool_.apply(runtime, tapped, features);
    });
  }

  void project(Runtime& runtime, const std::vector<int32_t>& features, Tensor output) const override {
    Workspace::Frame frame(runtime.workspace);
    projector_.apply(runtime, frame.gather(pooled(), frame.upload(features), output.rows), output);
  }

 private:
  Tensor pooled() const { return Tensor::of(pooled_.data<float>(), max_features(crops_), pool_.outputs()); }

  // Embedding 0 marks a patch of padding alone, and embedding 1 any other that is not all image.
  void mark_padding(Runtime& runtime, std::span<const float> coverage, Tensor tapped) const {
    std::vector<int32_t> marks;
    const PatchGrid grid = grid_of(crops_);
    for (; !coverage.empty(); coverage = coverage.subspan(grid.count())) {
      for (int64_t patch = 0; patch < grid.count(); ++patch) {
        const auto [row, column] = grid.place_of(patch);
        const float covered = coverage[(row * grid.columns) + column];
        const int32_t mark = covered == 0 ? 0 : 1;
        marks.push_back(covered == 1 ? -1 : mark);
      }
    }
    Workspace::Frame frame(runtime.workspace);
    runtime.device.add_rows(Tensor::of(padding_embedding_.data<float>(), 2, tapped.cols), frame.upload(marks),
                            1, tapped);
  }

  CropConfig crops_;
  CropTower tower_;
  Memory padding_embedding_;
  AttentionPool pool_;
  Mlp projector_;
  Memory pooled_;
};

}  // namespace

void add_blocks(const TableScope& image_vit, const EncoderConfig& encoder, CropTowerSpec& tower) {
  const int64_t last = std::ranges::max(encoder.tapped_blocks);
  for (int64_t index = 0; index < encoder.block_count; ++index) {
    const TableScope scope = image_vit.inside(fmt::format("transformer.resblocks.{}.", index));
    tower.blocks.push_back(describe_block(index <= last ? scope : scope.at({Site::unused}), encoder));
  }
  tower.blocks.resize(last + 1);
  tower.taps = encoder.tapped_blocks;
}

AttentionPoolSpec describe_pool(const TableScope& backbone, const HeadsSpec& heads, int64_t inputs,
                                int64_t outputs, Bias bias) {
  const TableScope scope = backbone.inside("image_pooling_2d.");
  return {.heads = heads,
          .query = scope.split_outputs("wq", {heads.queries()}, inputs, bias),
          .key_value = fuse({scope.split_outputs("wk", {heads.keys()}, inputs, bias),
                             scope.split_outputs("wv", {heads.keys()}, inputs, bias)}),
          .output = scope.split_inputs("wo", outputs, heads.queries(), bias)};
}

MlpSpec describe_projector(const TableScope& backbone, int64_t inputs, int64_t width, int64_t outputs,
                           Bias bias) {
  const TableScope scope = backbone.inside("image_projector.").at({Site::input});
  const Partition inner = Partition::blocks(width);
  return {.width = inner,
          .up = fuse({scope.split_outputs("w3", {inner}, inputs, bias),
                      scope.split_outputs("w1", {inner}, inputs, bias)}),
          .down = scope.split_inputs("w2", outputs, inner)};
}

VisionSpec describe_vision(const Config& config, ModelDescription& model) {
  const EncoderConfig& encoder = config.encoder;
  const TableScope backbone(model.tensors, "model.vision_backbone.", Site::in_crop_encoder());
  const TableScope image_vit = backbone.inside("image_vit.");
  VisionSpec spec = {
      .tower = {.grid = grid_of(config.crops),
                .patch_embedding = image_vit.whole_linear("patch_embedding", encoder.width,
                                                          config.crops.patch_values(), Bias::without),
                .class_token = image_vit.floats("class_embedding", {encoder.width}),
                .position_table =
                    image_vit.floats("positional_embedding", {config.crops.patch_count() + 1, encoder.width}),
                .input_norm = image_vit.layer_norm("pre_ln", encoder.width, encoder.epsilon)}};
  add_blocks(image_vit, encoder, spec.tower);
  spec.padding_embedding = backbone.floats("pad_embed", {2, tapped_width(encoder)});
  spec.pool = describe_pool(backbone, encoder.heads, tapped_width(encoder), encoder.width, Bias::with);
  spec.projector =
      describe_projector(backbone, encoder.width, config.mlp_width, config.hidden_size, Bias::without);
  model.image_limit_flag = "--max-crops";
  return spec;
}

std::unique_ptr<ImageEncoder> load_vision(const Config& config, const VisionSpec& spec, Loader& loader) {
  return std::make_unique<VisionEncoder>(config, spec, loader);
}

}  // namespace shoal::molmo
