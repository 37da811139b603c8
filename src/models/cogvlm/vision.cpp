#include "models/cogvlm/vision.h"

#include "layers/vision_block.h"
#include "models/shared/config_keys.h"

namespace shoal::cogvlm {
namespace {

constexpr double kProjectorEpsilon = 1e-5;

// Whatever their names suggest, the norms take each branch's output.
VisionBlockSpec describe_block(const TableScope& layer, const JsonObject& vision) {
  const int64_t width = vision.count("hidden_size");
  const HeadsSpec heads = plain_heads(vision, width, vision.count("num_heads"));
  const double epsilon = vision.positive("layer_norm_eps");
  return {.attention_norm = layer.layer_norm("input_layernorm", width, epsilon),
          .heads = heads,
          .query_key_value = layer.split_outputs(
              "attention.query_key_value", {heads.queries(), heads.keys(), heads.keys()}, width, Bias::with),
          .output = layer.split_inputs("attention.dense", width, heads.queries(), Bias::with),
          .mlp_norm = layer.layer_norm("post_attention_layernorm", width, epsilon),
          .mlp = layer.plain_mlp("mlp.fc1", "mlp.fc2", width,
                                 Partition::blocks(vision.count("intermediate_size")), width,
                                 read_activation(vision, "hidden_act", "gelu")),
          .norms_outputs = true};
}

void describe_projector(const TableScope& scope, int64_t width, int64_t hidden, const Partition& inner,
                        VisionSpec& spec) {
  spec.widening = scope.whole_linear("linear_proj", hidden, width, Bias::without);
  spec.widened_norm = scope.layer_norm("norm1", hidden, kProjectorEpsilon);
  spec.projector = {.width = inner,
                    .up = fuse({scope.split_outputs("dense_h_to_4h", {inner}, hidden),
                                scope.split_outputs("gate_proj", {inner}, hidden)}),
                    .down = scope.split_inputs("dense_4h_to_h", hidden, inner)};
}

class VisionEncoder final : public PlainImageEncoder {
 public:
  VisionEncoder(const VisionSpec& spec, Loader& loader)
      : PlainImageEncoder(loader, spec.feature_count(), loader.spec(spec.image_start).shape.back()),
        patch_count_(spec.patch_count()),
        patch_values_(spec.patches.values()),
        patch_embedding_(spec.patch_embedding, loader),
        class_embedding_(loader.floats(spec.class_embedding)),
        position_embedding_(loader.floats(spec.position_embedding)),
        widening_(spec.widening, loader),
        widened_norm_(spec.widened_norm, loader),
        projector_(spec.projector, loader),
        image_start_(loader.floats(spec.image_start)),
        image_end_(loader.floats(spec.image_end)) {
    for (const VisionBlockSpec& block : spec.blocks) blocks_.emplace_back(block, loader);
  }

  ImageInput largest_input() const override { return {.grid = {1, patch_count_}}; }

  void encode(Runtime& runtime, const ImageInput& image) override {
    Device& device = runtime.device;
    const auto set_row = [&](const Memory& row, const Tensor& target) {
      device.copy(row.data(), row.size(), target.data);
    };
    Workspace::Frame frame(runtime.workspace);
    const Tensor hidden = frame.floats(1 + image.grid.count(), patch_embedding_.outputs());
    const Range patches = {1, hidden.rows};
    set_row(class_embedding_, hidden);
    patch_embedding_.apply(runtime, upload_patches(runtime, frame, image, {0, patches.size()}, patch_values_),
                           hidden.row_range(patches));
    device.add(Tensor::of(position_embedding_.data<float>(), hidden.rows, hidden.cols), hidden);
    for (const VisionBlock& block : blocks_) block.apply(runtime, hidden, {{{0, hidden.rows}}});

    const Tensor widened = frame.floats(patches.size(), widening_.outputs());
    widening_.apply(runtime, hidden.row_range(patches), widened);
    widened_norm_.apply(runtime, widened, widened);
    device.activate(Activation::gelu, widened);
    set_row(image_start_, held({0, 1}));
    projector_.apply(runtime, widened, held(patches));
    set_row(image_end_, held({patches.end, patches.end + 1}));
  }

 private:
  int64_t patch_count_;
  int64_t patch_values_;
  Linear patch_embedding_;
  Memory class_embedding_;
  Memory position_embedding_;
  std::vector<VisionBlock> blocks_;
  Linear widening_;
  Norm widened_norm_;
  Mlp projector_;
  Memory image_start_;
  Memory image_end_;
};

}  // namespace

VisionSpec describe_vision(const JsonObject& config, ModelDescription& model) {
  const auto vision = config.required<JsonObject>("vision_config");
  const int64_t width = vision.count("hidden_size");
  // The colours' constants are in the model's code, and in no file.
  VisionSpec spec = {
      .image_size = vision.count("image_size", std::nullopt, /*max=*/4096),
      .patches = {.size = read_patch_size(vision), .mean = kClipMean, .deviation = kClipDeviation}};
  if (spec.patch_count() == 0 || vision.count("num_positions") != spec.patch_count() + 1) {
    vision.reject("num_positions",
                  fmt::format("must be one more than the image's {} patches", spec.patch_count()));
  }

  const TableScope scope(model.tensors, "model.vision.");
  spec.patch_embedding =
      scope.patch_embedding("patch_embedding.proj", {width, kChannels, spec.patches.size, spec.patches.size});
  spec.class_embedding = scope.floats("patch_embedding.cls_embedding", {1, width});
  spec.position_embedding =
      scope.floats("patch_embedding.position_embedding.weight", {spec.patch_count() + 1, width});
  for (int64_t index = 0; index < read_layer_count(vision); ++index) {
    spec.blocks.push_back(describe_block(scope.inside(fmt::format("transformer.layers.{}.", index)), vision));
  }
  describe_projector(scope.inside("linear_proj."), width, model.hidden_size,
                     Partition::blocks(config.count("intermediate_size", 11008)), spec);
  spec.image_start = scope.floats("boi", {1, 1, model.hidden_size});
  spec.image_end = scope.floats("eoi", {1, 1, model.hidden_size});
  return spec;
}

std::unique_ptr<ImageEncoder> load_vision(const VisionSpec& spec, Loader& loader) {
  return std::make_unique<VisionEncoder>(spec, loader);
}

}  // namespace shoal::cogvlm
