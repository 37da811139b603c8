#include "models/cogwam/dino.h"

#include <algorithm>
#include <numbers>

#include "base/error.h"
#include "layers/rotary.h"
#include "models/shared/config_keys.h"

namespace shoal::cogwam {
namespace {

VisionBlockSpec describe_block(const TableScope& layer, const JsonObject& dino, int64_t width,
                               double epsilon) {
  const HeadsSpec heads = grid_heads(dino, width, dino.count("num_attention_heads"));
  const auto projection = [&](const char* module, const char* key, bool usually) {
    return layer.split_outputs(module, {heads.queries()}, width, bias_if(dino.get(key, usually)));
  };
  return {.attention_norm = layer.layer_norm("norm1", width, epsilon),
          .heads = heads,
          .query_key_value = fuse({projection("attention.q_proj", "query_bias", true),
                                   projection("attention.k_proj", "key_bias", false),
                                   projection("attention.v_proj", "value_bias", true)}),
          .output = layer.split_inputs("attention.o_proj", width, heads.queries(),
                                       bias_if(dino.get("proj_bias", true))),
          .mlp_norm = layer.layer_norm("norm2", width, epsilon),
          .mlp = layer.plain_mlp("mlp.up_proj", "mlp.down_proj", width,
                                 Partition::blocks(dino.count("intermediate_size")), width,
                                 read_activation(dino, "hidden_act", "gelu")),
          .attention_scale = layer.floats("layer_scale1.lambda1", {width}),
          .mlp_scale = layer.floats("layer_scale2.lambda1", {width})};
}

DinoSpec read_geometry(const JsonObject& settings, const JsonObject& dino, const Config& config) {
  if (dino.get<std::string>("model_type", "") != "dinov3_vit") {
    dino.reject("model_type", "must be dinov3_vit");
  }
  if (dino.get("use_gated_mlp", false)) dino.reject("use_gated_mlp", "is not supported");
  const int64_t patch = read_patch_size(dino, 16);
  const int64_t pool = settings.count("dino_pool", 1, /*max=*/64);
  const DinoSpec spec = {.width = dino.count("hidden_size"),
                         .patches = {.size = patch,
                                     .merge = pool,
                                     .mean = {0.485F, 0.456F, 0.406F},
                                     .deviation = {0.229F, 0.224F, 0.225F}},
                         .grid = {config.image_height / patch, config.image_width / patch, pool},
                         .rope_theta = dino.positive("rope_theta", 100),
                         .epsilon = static_cast<float>(dino.positive("layer_norm_eps", 1e-5)),
                         .tapped_blocks = settings.list<int64_t>("dino_layers")};
  if (settings.count("embed_dim", spec.width) != spec.width) {
    fail("{}: is {} wide, but the policy was trained on features of {}", dino.origin(), spec.width,
         settings.count("embed_dim"));
  }
  const PatchGrid& world = config.flow.world_grid;
  if (spec.grid.rows != world.rows * pool || spec.grid.columns != world.columns * pool) {
    settings.reject("dino_pool", fmt::format("must pool the {} x {} patches into the world's grid of {} x {}",
                                             spec.grid.rows, spec.grid.columns, world.rows, world.columns));
  }
  return spec;
}

// DINOv3 turns by 2 pi times a coordinate from -1 to 1, which is (2 index + 1 - count) / count.
RotarySpec rotary_of(const DinoSpec& spec) {
  RotarySpec rotary = grid_rotary(spec.blocks.front().heads.size, spec.rope_theta);
  for (size_t pair = 0; pair < rotary.axes.size(); ++pair) {
    const int64_t count = rotary.axes[pair] == 1 ? spec.grid.rows : spec.grid.columns;
    rotary.frequencies[pair] *= static_cast<float>(2 * std::numbers::pi / static_cast<double>(count));
  }
  return rotary;
}

Memory load_together(const std::vector<TensorId>& ids, Loader& loader) {
  std::vector<float> values;
  for (const TensorId id : ids) std::ranges::copy(loader.read_floats(id), std::back_inserter(values));
  return loader.upload(values);
}

}  // namespace

DinoSpec describe_dino(const JsonObject& settings, const Config& config, ModelDescription& model) {
  const JsonObject dino = load_config(config.dino);
  DinoSpec spec = read_geometry(settings, dino, config);
  const int64_t block_count = read_layer_count(dino);
  if (spec.tapped_blocks.empty() || std::ranges::min(spec.tapped_blocks) < 0 ||
      std::ranges::max(spec.tapped_blocks) >= block_count) {
    settings.reject("dino_layers", fmt::format("must name some of DINO's {} layers", block_count));
  }

  const TableScope scope(model.tensors, "dino/");
  const TableScope unused = scope.at({Site::unused});
  const int64_t width = spec.width;
  spec.patch_embedding = scope.patch_embedding("embeddings.patch_embeddings",
                                               {width, kChannels, spec.patches.size, spec.patches.size});
  spec.leading_tokens.push_back(scope.floats("embeddings.cls_token", {1, 1, width}));
  const int64_t registers =
      dino.get<int64_t>("num_register_tokens", 0) == 0 ? 0 : dino.count("num_register_tokens");
  if (registers > 0) {
    spec.leading_tokens.push_back(scope.floats("embeddings.register_tokens", {1, registers, width}));
  }
  unused.floats("embeddings.mask_token", {1, 1, width});
  for (int64_t index = 0; index < block_count; ++index) {
    const bool is_used = index <= std::ranges::max(spec.tapped_blocks);
    const VisionBlockSpec block = describe_block(
        (is_used ? scope : unused).inside(fmt::format("layer.{}.", index)), dino, width, spec.epsilon);
    if (is_used) spec.blocks.push_back(block);
  }
  unused.layer_norm("norm", width, spec.epsilon);

  return spec;
}

Dino::Dino(const DinoSpec& spec, Loader& loader)
    : spec_(spec),
      patch_embedding_(spec.patch_embedding, loader),
      leading_tokens_(load_together(spec.leading_tokens, loader)),
      rotary_(rotary_of(spec), loader),
      ones_(loader.upload(std::vector<float>(spec.width, 1))) {
  for (const VisionBlockSpec& block : spec.blocks) blocks_.emplace_back(block, loader);
}

void Dino::encode(Runtime& runtime, const std::vector<float>& patches, Tensor features) const {
  const PatchGrid& grid = spec_.grid;
  const int64_t leading = leading_tokens_.size() / size_of(DType::f32) / spec_.width;
  Workspace::Frame frame(runtime.workspace);
  const Tensor hidden = frame.floats(leading + grid.count(), spec_.width);
  const Tensor patch_rows = hidden.row_range({leading, hidden.rows});
  runtime.device.copy(leading_tokens_.data(), leading_tokens_.size(), hidden.data);
  patch_embedding_.apply(runtime, frame.floats(patches, spec_.patches.values()), patch_rows);

  std::vector<RotaryPosition> positions(leading);  // which do not turn
  for (int64_t patch = 0; patch < grid.count(); ++patch) {
    const auto [row, column] = grid.place_of(patch);
    positions.push_back({0, static_cast<int32_t>((2 * row) + 1 - grid.rows),
                         static_cast<int32_t>((2 * column) + 1 - grid.columns)});
  }
  const Tensor angles = rotary_.angles(runtime, frame, positions);

  runtime.device.zero(features);
  for (int64_t block = 0; block < std::ssize(blocks_); ++block) {
    blocks_[block].apply(runtime, hidden, {{{0, hidden.rows}}}, angles);
    for (const int64_t tapped : spec_.tapped_blocks) {
      if (tapped == block) add_pooled(runtime, patch_rows, features);
    }
  }
}

void Dino::add_pooled(Runtime& runtime, Tensor patches, Tensor features) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor normed = frame.floats(patches.rows, patches.cols);
  runtime.device.normalize({Normalization::layer, spec_.width, spec_.epsilon, ones_.data<float>()}, patches,
                           normed);
  const int64_t per_square = patches.rows / features.rows;
  const Tensor squares = normed.in_rows_of(per_square * spec_.width);
  const float weight = 1 / static_cast<float>(per_square * std::ssize(spec_.tapped_blocks));
  for (int64_t patch = 0; patch < per_square; ++patch) {
    runtime.device.add_rows(squares.column_range(nth_run(patch, spec_.width, squares.cols)), nullptr, weight,
                            features);
  }
}

}  // namespace shoal::cogwam
