#include "models/internvl/vision.h"

#include "models/shared/vision_language_model.h"

namespace shoal::internvl {
namespace {

struct Names {
  const char* class_token;
  const char* positions;
  const char* patches;
  const char* blocks;
  const char* attention;
  const char* attention_output;
  std::array<const char*, 2> norms;   // of the attention and the MLP
  std::array<const char*, 2> scales;  // likewise
  std::array<const char*, 3> projector;
  // Keys of the configuration.
  const char* bias_key;
  const char* norms_key;
  const char* layer_key;
  const char* defaults;  // of vision_config
};

constexpr Names kOriginalNames = {
    .class_token = "embeddings.class_embedding",
    .positions = "embeddings.position_embedding",
    .patches = "embeddings.patch_embedding",
    .blocks = "encoder.layers.",
    .attention = "attn.",
    .attention_output = "proj",
    .norms = {"norm1", "norm2"},
    .scales = {"ls1", "ls2"},
    .projector = {"0", "1", "3"},
    .bias_key = "qkv_bias",
    .norms_key = "qk_normalization",
    .layer_key = "select_layer",
    .defaults = R"({"hidden_size": 3200, "num_attention_heads": 25, "intermediate_size": 12800,
                    "num_hidden_layers": 48, "qk_normalization": true, "norm_type": "rms_norm"})"};

constexpr Names kTransformersNames = {
    .class_token = "embeddings.cls_token",
    .positions = "embeddings.position_embeddings",
    .patches = "embeddings.patch_embeddings.projection",
    .blocks = "encoder.layer.",
    .attention = "attention.",
    .attention_output = "projection_layer",
    .norms = {"layernorm_before", "layernorm_after"},
    .scales = {"lambda_1", "lambda_2"},
    .projector = {"layer_norm", "linear_1", "linear_2"},
    .bias_key = "attention_bias",
    .norms_key = "use_qk_norm",
    .layer_key = "vision_feature_layer",
    .defaults = R"({"hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096,
                    "num_hidden_layers": 24, "norm_type": "layer_norm"})"};

VisionBlockSpec describe_block(const TableScope& scope, const JsonObject& vision, bool original) {
  const Names& names = original ? kOriginalNames : kTransformersNames;
  const int64_t width = vision.count("hidden_size");
  const double epsilon = vision.positive("layer_norm_eps", 1e-6);
  const HeadsSpec heads = plain_heads(vision, width, vision.count("num_attention_heads"));
  const Bias bias = bias_if(vision.get(names.bias_key, false));
  const bool has_rms = vision.required<std::string>("norm_type") == "rms_norm";
  if (!has_rms) vision.require_neutral("norm_type", R"("layer_norm")");
  const auto norm = [&](const char* module) {
    return has_rms ? scope.rms_norm(module, width, epsilon) : scope.layer_norm(module, width, epsilon);
  };
  const TableScope attention = scope.inside(names.attention);
  VisionBlockSpec block = {
      .attention_norm = norm(names.norms[0]),
      .heads = heads,
      .query_key_value = original ? attention.split_outputs(
                                        "qkv", {heads.queries(), heads.keys(), heads.keys()}, width, bias)
                                  : separate_query_key_value(attention, heads, width, bias),
      .output = attention.split_inputs(names.attention_output, width, heads.queries(), Bias::with),
      .mlp_norm = norm(names.norms[1]),
      .mlp =
          scope.plain_mlp("mlp.fc1", "mlp.fc2", width, Partition::blocks(vision.count("intermediate_size")),
                          width, read_activation(vision, "hidden_act", "gelu")),
      .attention_scale = scope.floats(names.scales[0], {width}),
      .mlp_scale = scope.floats(names.scales[1], {width})};
  if (vision.get(names.norms_key, false)) {
    block.wide_norms = attention.wide_norms(heads, original ? epsilon : 1e-6);
  }
  return block;
}

}  // namespace

TileEncoderSpec describe_encoder(const ModelSource& source, const Tiling& tiling, ModelDescription& model) {
  constexpr double kProjectorEpsilon = 1e-5;
  const JsonObject& config = source.config;
  const bool original = is_original(config);
  const Names& names = original ? kOriginalNames : kTransformersNames;
  const JsonObject vision = with_defaults(config.required<JsonObject>("vision_config"), names.defaults);
  vision.require_neutral("num_channels", "3");
  config.require_neutral("vision_feature_select_strategy", R"("default")");
  if (original && config.get<std::string>("ps_version", "v1") != "v2") {
    config.reject("ps_version", "must be v2");
  }

  const int64_t width = vision.count("hidden_size");
  const int64_t patch = tiling.patches.size;
  const PatchGrid grid = tiling.patch_grid();
  const TableScope tower(model.tensors,
                         original ? "vision_model." : part_prefix(source, "vision_tower.", names.class_token),
                         Site::in_crop_encoder());
  TileEncoderSpec spec = {
      .tower = {.grid = grid,
                .patch_embedding = tower.patch_embedding(names.patches, {width, kChannels, patch, patch}),
                .class_token = tower.floats(names.class_token, {1, 1, width})},
      .outputs = model.hidden_size,
      .max_crops = tiling.crop_count(tiling.max_tiles)};
  if (vision.get("use_absolute_position_embeddings", true)) {
    spec.tower.position_table = tower.floats(names.positions, {1, 1 + grid.count(), width});
  }
  const int64_t count = read_layer_count(vision);
  const int64_t last = read_feature_block(config, names.layer_key, count);
  for (int64_t index = 0; index < count; ++index) {
    const TableScope scope = tower.inside(fmt::format("{}{}.", names.blocks, index));
    spec.tower.blocks.push_back(
        describe_block(index <= last ? scope : scope.at({Site::unused}), vision, original));
  }
  spec.tower.blocks.resize(last + 1);
  if (!original && !vision.get("use_mean_pooling", true) && last + 1 == count) {
    spec.merger.patch_norms = {tower.layer_norm("layernorm", width, vision.positive("layer_norm_eps", 1e-6))};
  }

  const TableScope projector(
      model.tensors, original ? "mlp1." : part_prefix(source, "multi_modal_projector.", "layer_norm.weight"),
      Site::in_crop_encoder());
  const int64_t merged = width * grid.merge * grid.merge;
  const auto [norm, up, down] = names.projector;
  spec.merger.joined_norm = projector.layer_norm(norm, merged, kProjectorEpsilon);
  spec.merger.mlp = projector.plain_mlp(up, down, merged, Partition::blocks(spec.outputs), spec.outputs,
                                        read_activation(config, "projector_hidden_act", "gelu"));
  return spec;
}

}  // namespace shoal::internvl
