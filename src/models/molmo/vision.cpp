#include "models/molmo/vision.h"

#include <fmt/format.h>

#include <algorithm>

#include "layers/crop_passes.h"
#include "layers/vision_block.h"

namespace shoal::molmo {
namespace {

constexpr int64_t kPooledPatches = 4;

int64_t tapped_width(const EncoderConfig& encoder) {
  return encoder.width * std::ssize(encoder.tapped_blocks);
}
int64_t max_features(const CropConfig& crops) { return (crops.max_tiles + 1) * crops.feature_count(); }

VisionBlockSpec describe_block(const TableScope& scope, const EncoderConfig& encoder) {
  const HeadsSpec& heads = encoder.heads;
  const Partition inner = Partition::blocks(encoder.mlp_width);
  return {.attention_norm = scope.layer_norm("attention_norm", encoder.width, encoder.epsilon),
          .heads = heads,
          .query_key_value =
              fuse({scope.split_outputs("attention.wq", {heads.queries()}, encoder.width, Bias::with),
                    scope.split_outputs("attention.wk", {heads.keys()}, encoder.width, Bias::with),
                    scope.split_outputs("attention.wv", {heads.keys()}, encoder.width, Bias::with)}),
          .output = scope.split_inputs("attention.wo", encoder.width, heads.queries(), Bias::with),
          .mlp_norm = scope.layer_norm("ffn_norm", encoder.width, encoder.epsilon),
          .mlp = scope.plain_mlp("feed_forward.w1", "feed_forward.w2", encoder.width, inner, encoder.width,
                                 Activation::quick_gelu)};
}

// The vision encoder's row for each patch, reordered so that the four patches of a feature are neighbours.
std::vector<int32_t> rows_by_feature(const CropConfig& crops) {
  std::vector<int32_t> rows;
  for (int64_t feature = 0; feature < crops.feature_count(); ++feature) {
    for (int64_t corner = 0; corner < kPooledPatches; ++corner) {
      const int64_t y = (feature / crops.features_across() * 2) + (corner / 2);
      const int64_t x = (feature % crops.features_across() * 2) + (corner % 2);
      rows.push_back(static_cast<int32_t>(1 + (y * crops.patches_across()) + x));  // row 0 is the class token
    }
  }
  return rows;
}

// Pooled features are held, and projected only when a step shows them. They are an eighth of the size then,
// and those that fall in the tiles' overlaps are never projected at all.
class VisionEncoder final : public ImageEncoder {
 public:
  VisionEncoder(const Config& config, const VisionSpec& spec, Loader& loader)
      : crops_(config.crops),
        encoder_(config.encoder),
        passes_{1 + crops_.patch_count(), loader.shard().deals_crops},
        patch_rows_(rows_by_feature(crops_)),
        patch_embedding_(spec.patch_embedding, loader),
        class_embedding_(loader.floats(spec.class_embedding)),
        position_embedding_(loader.floats(spec.position_embedding)),
        input_norm_(spec.input_norm, loader),
        padding_embedding_(loader.floats(spec.padding_embedding)),
        pooling_heads_(encoder_.heads.share_of(loader.shard_of(spec.pooling_output.weights.front()))),
        pooling_query_(spec.pooling_query, loader),
        pooling_key_value_(spec.pooling_key_value, loader),
        pooling_output_(spec.pooling_output, loader),
        projector_(spec.projector, loader),
        pooled_(loader.allocate(max_features(crops_) * encoder_.width * int64_t{sizeof(float)})) {
    for (const VisionBlockSpec& block : spec.blocks) blocks_.emplace_back(block, loader);
  }

  ImageInput largest_input() const override {
    const int64_t crops = crops_.max_tiles + 1;
    return {.crop_count = crops, .coverage = std::vector<float>(crops * crops_.patch_count())};
  }

  void encode(Runtime& runtime, const ImageInput& image) override {
    const int64_t patches = crops_.patch_count();
    const Tensor all = pooled().row_range({0, image.crop_count * crops_.feature_count()});
    passes_.run(runtime, image.crop_count, all, [&](Range crops, Tensor features) {
      Workspace::Frame frame(runtime.workspace);
      const Tensor tapped = frame.floats(crops.size() * patches, tapped_width(encoder_));
      run_encoder(runtime, image, crops, tapped);
      mark_padding(runtime, std::span(image.coverage).subspan(crops.begin * patches, tapped.rows), tapped);
      pool(runtime, tapped, features);
    });
  }

  void project(Runtime& runtime, const std::vector<int32_t>& features, Tensor output) const override {
    Workspace::Frame frame(runtime.workspace);
    projector_.apply(runtime, frame.gather(pooled(), frame.upload(features), output.rows), output);
  }

 private:
  Tensor pooled() const { return Tensor::of(pooled_.data<float>(), max_features(crops_), encoder_.width); }

  // Each crop's class token, and then its patches.
  void embed(Runtime& runtime, const ImageInput& image, Range crops, Tensor hidden) const {
    Device& device = runtime.device;
    Workspace::Frame frame(runtime.workspace);
    const int64_t patches = crops_.patch_count();
    const Tensor pixels = upload_patches(runtime, frame, image, {crops.begin * patches, crops.end * patches},
                                         crops_.patch_values());
    const Tensor embedded = frame.floats(1 + pixels.rows, hidden.cols);
    device.copy(class_embedding_.data(), class_embedding_.size(), embedded.data);
    patch_embedding_.apply(runtime, pixels, embedded.row_range({1, embedded.rows}));

    const std::vector<int32_t> places = rows_within_crops(crops.size(), passes_.crop_rows);
    std::vector<int32_t> sources;
    sources.reserve(places.size());
    for (int32_t last_patch = 0; const int32_t place : places) {
      sources.push_back(place == 0 ? 0 : ++last_patch);
    }
    device.zero(hidden);
    device.add_rows(embedded, frame.upload(sources), 1, hidden);
    device.add_rows(Tensor::of(position_embedding_.data<float>(), passes_.crop_rows, hidden.cols),
                    frame.upload(places), 1, hidden);
    input_norm_.apply(runtime, hidden, hidden);
  }

  void run_encoder(Runtime& runtime, const ImageInput& image, Range crops, Tensor tapped) const {
    Device& device = runtime.device;
    Workspace::Frame frame(runtime.workspace);
    const Tensor hidden = frame.floats(crops.size() * passes_.crop_rows, encoder_.width);
    embed(runtime, image, crops, hidden);

    std::vector<int32_t> rows;
    for (int64_t first = 0; first < hidden.rows; first += passes_.crop_rows) {
      for (const int32_t row : patch_rows_) rows.push_back(static_cast<int32_t>(first + row));
    }
    const int32_t* patch_rows = frame.upload(rows);
    device.zero(tapped);
    for (int64_t block = 0; block < std::ssize(blocks_); ++block) {
      blocks_[block].apply(runtime, hidden, /*angles=*/{}, crops.size());
      for (int64_t tap = 0; tap < std::ssize(encoder_.tapped_blocks); ++tap) {
        if (encoder_.tapped_blocks[tap] != block) continue;
        device.add_rows(hidden, patch_rows, 1, tapped.column_range(nth_run(tap, hidden.cols, tapped.cols)));
      }
    }
  }

  // Embedding 0 marks a patch of padding alone, and embedding 1 any other that is not all image.
  void mark_padding(Runtime& runtime, std::span<const float> coverage, Tensor tapped) const {
    std::vector<int32_t> marks;
    for (; !coverage.empty(); coverage = coverage.subspan(patch_rows_.size())) {
      for (const int32_t row : patch_rows_) {
        const int32_t mark = coverage[row - 1] == 0 ? 0 : 1;
        marks.push_back(coverage[row - 1] == 1 ? -1 : mark);
      }
    }
    Workspace::Frame frame(runtime.workspace);
    runtime.device.add_rows(Tensor::of(padding_embedding_.data<float>(), 2, tapped.cols), frame.upload(marks),
                            1, tapped);
  }

  // The mean of each four patches attends to those four.
  void pool(Runtime& runtime, Tensor tapped, Tensor output) const {
    Workspace::Frame frame(runtime.workspace);
    const Tensor means = frame.floats(output.rows, tapped.cols);
    runtime.device.zero(means);
    std::vector<int32_t> rows(output.rows);
    for (int64_t corner = 0; corner < kPooledPatches; ++corner) {
      for (int64_t i = 0; i < output.rows; ++i) rows[i] = static_cast<int32_t>((i * kPooledPatches) + corner);
      runtime.device.add_rows(tapped, frame.upload(rows), 1.0F / kPooledPatches, means);
    }
    const Tensor queries = frame.activations(output.rows, pooling_query_.outputs());
    const Tensor both = frame.activations(tapped.rows, pooling_key_value_.outputs());
    const Tensor attended = frame.activations(queries.rows, queries.cols);
    pooling_query_.apply(runtime, means, queries);
    pooling_key_value_.apply(runtime, tapped, both);
    runtime.device.attend(pooling_heads_, /*groups=*/output.rows, queries,
                          both.column_range({0, both.cols / 2}),
                          both.column_range({both.cols / 2, both.cols}), attended);
    pooling_output_.apply(runtime, attended, output);
  }

  CropConfig crops_;
  EncoderConfig encoder_;
  CropPasses passes_;
  std::vector<int32_t> patch_rows_;
  Linear patch_embedding_;
  Memory class_embedding_;
  Memory position_embedding_;
  Norm input_norm_;
  std::vector<VisionBlock> blocks_;
  Memory padding_embedding_;
  Heads pooling_heads_;
  Linear pooling_query_;
  Linear pooling_key_value_;
  Linear pooling_output_;
  Mlp projector_;
  Memory pooled_;
};

}  // namespace

VisionSpec describe_vision(const Config& config, ModelDescription& model) {
  const std::string prefix = "model.vision_backbone.";
  const EncoderConfig& encoder = config.encoder;
  const TableScope scope(model.tensors, prefix, Site::in_crop_encoder());
  VisionSpec spec = {
      .patch_embedding = scope.split_outputs("image_vit.patch_embedding", {Partition::whole(encoder.width)},
                                             config.crops.patch_values()),
      .class_embedding = scope.floats("image_vit.class_embedding", {encoder.width}),
      .position_embedding =
          scope.floats("image_vit.positional_embedding", {config.crops.patch_count() + 1, encoder.width}),
      .input_norm = scope.layer_norm("image_vit.pre_ln", encoder.width, encoder.epsilon)};
  for (int64_t index = 0; index < encoder.block_count; ++index) {
    const bool is_used = index <= std::ranges::max(encoder.tapped_blocks);
    const TableScope block_scope(model.tensors,
                                 fmt::format("{}image_vit.transformer.resblocks.{}.", prefix, index),
                                 is_used ? Site::in_crop_encoder() : Site{Site::unused});
    const VisionBlockSpec block = describe_block(block_scope, encoder);
    if (is_used) spec.blocks.push_back(block);
  }

  const int64_t tapped = tapped_width(encoder);
  spec.padding_embedding = scope.floats("pad_embed", {2, tapped});
  spec.pooling_query =
      scope.split_outputs("image_pooling_2d.wq", {encoder.heads.queries()}, tapped, Bias::with);
  spec.pooling_key_value =
      fuse({scope.split_outputs("image_pooling_2d.wk", {encoder.heads.keys()}, tapped, Bias::with),
            scope.split_outputs("image_pooling_2d.wv", {encoder.heads.keys()}, tapped, Bias::with)});
  spec.pooling_output =
      scope.split_inputs("image_pooling_2d.wo", encoder.width, encoder.heads.queries(), Bias::with);
  const Partition inner = Partition::blocks(config.mlp_width);
  const TableScope projector = scope.at({Site::input});
  spec.projector = {.width = inner,
                    .up = fuse({projector.split_outputs("image_projector.w3", {inner}, encoder.width),
                                projector.split_outputs("image_projector.w1", {inner}, encoder.width)}),
                    .down = projector.split_inputs("image_projector.w2", config.hidden_size, inner)};
  model.image_limit_flag = "--max-crops";
  return spec;
}

std::unique_ptr<ImageEncoder> load_vision(const Config& config, const VisionSpec& spec, Loader& loader) {
  return std::make_unique<VisionEncoder>(config, spec, loader);
}

}  // namespace shoal::molmo
