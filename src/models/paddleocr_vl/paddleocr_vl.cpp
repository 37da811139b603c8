#include "models/paddleocr_vl/paddleocr_vl.h"

#include <algorithm>

#include "base/error.h"
#include "layers/decoder.h"
#include "layers/rotary.h"
#include "models/paddleocr_vl/otsl.h"
#include "models/shared/config_keys.h"
#include "models/shared/grid_format.h"
#include "models/shared/grid_model.h"
#include "models/shared/mrope.h"
#include "models/shared/siglip.h"

namespace shoal {
namespace {

constexpr double kProjectorEpsilon = 1e-5;
constexpr int64_t kPackingPositions = 32768;

// The pairs follow time, row and column in three runs.
DecoderSpec describe_text(const ModelSource& source, const JsonObject& text, const RopeSettings& rope,
                          const TableScope& root) {
  const std::string prefix = source.prefix_of("norm.weight", {"model.", "model.language_model."});
  // Published checkpoints store a head whatever they say, and transformers ties unless both levels forbid it.
  const bool may_tie = source.stores("lm_head.weight").has_value() &&
                       (source.config.get("tie_word_embeddings", true) ||
                        source.config.object("text_config").get("tie_word_embeddings", true));
  read_layers_of_type(text, "full_attention", read_layer_count(text));  // which refuses any other type
  const int64_t hidden = text.count("hidden_size");
  const int64_t count = text.count("num_attention_heads");
  const HeadsSpec heads = checked_heads(
      text, {count, text.count("num_key_value_heads", text.is_null("num_key_value_heads") ? count : 2),
             text.count("head_dim", text.is_null("head_dim") ? hidden / count : 128)});
  const double epsilon = text.positive("rms_norm_eps", 1e-5);
  const Bias bias = bias_if(text.get("use_bias", false));

  DecoderSpec decoder = {.rotaries = {in_sections(whole_rotary(heads.size, rope), rope)}};
  add_embedding_and_head(source, root, prefix, text.count("vocab_size"), hidden, may_tie, decoder);
  for (int64_t index = 0; index < read_layer_count(text); ++index) {
    const TableScope layer =
        root.inside(fmt::format("{}layers.{}.", prefix, index)).at(Site::in_layer(index));
    decoder.layers.push_back(
        {.attention_norm = layer.rms_norm("input_layernorm", hidden, epsilon),
         .attention = standard_attention(layer, heads, hidden, bias, bias),
         .mlp_norm = layer.rms_norm("post_attention_layernorm", hidden, epsilon),
         .mlp = standard_mlp(layer.inside("mlp."), hidden, text.count("intermediate_size"),
                             read_activation(text, "hidden_act", "silu"), bias)});
  }
  decoder.final_norm = root.at({Site::output}).rms_norm(prefix + "norm", hidden, epsilon);
  return decoder;
}

// SigLIP's pooling head and a second table of positions, which published checkpoints still carry.
void add_unused_tensors(const TableScope& encoder, int64_t width, const Partition& inner) {
  const TableScope scope = encoder.at({Site::unused});
  scope.floats("embeddings.packing_position_embedding.weight", {kPackingPositions, width});
  scope.floats("head.probe", {1, 1, width});
  scope.floats("head.attention.in_proj_weight", {3 * width, width});
  scope.floats("head.attention.in_proj_bias", {3 * width});
  scope.whole_linear("head.attention.out_proj", width, width, Bias::with);
  scope.layer_norm("head.layernorm", width, 0);
  scope.plain_mlp("head.mlp.fc1", "head.mlp.fc2", width, inner, width, Activation::gelu_tanh);
}

GridEncoderSpec describe_vision(const ModelSource& source, const JsonObject& vision,
                                const PatchFormat& patches, int64_t outputs, const TableScope& root) {
  const int64_t width = vision.count("hidden_size");
  const HeadsSpec heads = grid_heads(vision, width, vision.count("num_attention_heads"));
  const Partition inner = Partition::blocks(vision.count("intermediate_size"));
  const double epsilon = vision.positive("layer_norm_eps", 1e-6);
  const int64_t table_side = vision.count("image_size", 384, /*max=*/1 << 14) / patches.size;
  if (table_side == 0) vision.reject("image_size", "must be at least one patch");

  // The published names, or else those of transformers' modules.
  const TableScope encoder = root.inside(
      source.prefix_of("post_layernorm.weight", {"visual.vision_model.", "model.visual.vision_model."}));
  const TableScope projector =
      root.inside(source.prefix_of("pre_norm.weight", {"mlp_AR.", "model.projector."}));
  GridEncoderSpec spec = {.width = width,
                          .outputs = outputs,
                          .merge = patches.merge,
                          .rotary = grid_rotary(heads.size, read_grid_theta(vision)),
                          .patch_embedding = encoder.patch_embedding(
                              "embeddings.patch_embedding", {width, kChannels, patches.size, patches.size}),
                          .position_table = encoder.floats("embeddings.position_embedding.weight",
                                                           {table_side * table_side, width})};
  for (int64_t index = 0; index < read_layer_count(vision); ++index) {
    const TableScope layer = encoder.inside(fmt::format("encoder.layers.{}.", index));
    spec.blocks.push_back(siglip_block(layer, vision, heads, inner));
  }
  spec.merger.patch_norms = {encoder.layer_norm("post_layernorm", width, epsilon),
                             projector.layer_norm("pre_norm", width, kProjectorEpsilon)};
  const int64_t merged = patches.merge * patches.merge * width;
  spec.merger.mlp = projector.plain_mlp("linear_1", "linear_2", merged, Partition::blocks(merged), outputs,
                                        Activation::gelu);
  add_unused_tensors(encoder, width, inner);
  return spec;
}

class PaddleFormat final : public GridFormat {
 public:
  // The template wants an image's three tokens under that name, and defines it unless it is given.
  PaddleFormat(const TextFiles& text, const GridModel::Vision& vision)
      : GridFormat("paddleocr_vl", text, vision, /*withheld=*/"image_token") {}

  // A table's shape shows only at its end.
  OutputParser output_parser(const Prompt& /*prompt*/, const GenerationOptions& options) const override {
    if (options.table_format == TableFormat::otsl) return {};
    const auto rewrite = options.table_format == TableFormat::html ? paddleocr_vl::otsl_to_html
                                                                   : paddleocr_vl::otsl_to_markdown;
    return {[rewrite](Result& result) { result.text = rewrite(result.text).value_or(result.text); },
            /*rewrites_text=*/true};
  }
};

// A dump of Paddle's weights has names such as linear_3.w_0.
bool is_automatic_name(const std::string& name) { return name.ends_with(".w_0"); }

void require_usual_names(const Checkpoint& checkpoint, const TensorTable& table) {
  const auto& stored = checkpoint.tensor_files();
  const auto automatic =
      std::ranges::find_if(stored, [](const auto& entry) { return is_automatic_name(entry.first); });
  const auto missing = std::ranges::find_if(table, [&](const TensorSpec& it) {
    return it.site.kind != Site::unused && !checkpoint.lists(it.name);
  });
  if (automatic == stored.end() || missing == table.end()) return;
  fail(
      "{}: {} is missing, and {} has one of Paddle's automatic names; give the JSON file that maps those "
      "with --name-map",
      checkpoint.folder().string(), missing->name, automatic->first);
}

class PaddleOcrVl final : public GridModel {
 public:
  using GridModel::GridModel;

  std::unique_ptr<PromptFormat> prompt_format(const TextFiles& text) const override {
    return std::make_unique<PaddleFormat>(text, vision());
  }

  // Paddle itself keeps linear weights as [inputs, outputs], which shows in their automatic names or in the
  // head.
  void prepare(Checkpoint& checkpoint) const override {
    const ModelDescription& model = description();
    require_usual_names(checkpoint, model.tensors);
    for (const auto& [usual, stored] : checkpoint.stored_names()) {
      if (stored.starts_with("linear_") && is_automatic_name(stored)) checkpoint.mark_transposed(usual);
    }
    if (model.hidden_size == model.vocabulary_size ||
        checkpoint.shape_of("lm_head.weight") != Shape{model.hidden_size, model.vocabulary_size}) {
      return;
    }
    for (const TensorSpec& tensor : model.tensors) {
      if (tensor.is_matrix()) checkpoint.mark_transposed(tensor.name);
    }
  }
};

std::unique_ptr<Model> describe_paddleocr_vl(const ModelSource& source) {
  const JsonObject& config = source.config;
  const JsonObject text = text_config_of(config);
  const RopeSettings rope = read_rope(text, {.max_positions = 131072, .theta = 500000});
  const auto encoder = config.required<JsonObject>("vision_config");
  const GridImages usual_images = {.patches = read_patch_format(encoder, 14),
                                   .min_pixels = 112896,
                                   .max_pixels = 1003520,
                                   .widens_slivers = true};
  const GridTokens usual_tokens = {
      {"<|IMAGE_START|>", 101305}, {"<|IMAGE_PLACEHOLDER|>", 100295}, {"<|IMAGE_END|>", 101306}, {"</s>"}};

  TensorTable table;
  const TableScope root(table, "");
  DecoderSpec decoder = describe_text(source, text, rope, root);
  GridModel::Vision vision = {
      describe_vision(source, encoder, usual_images.patches, text.count("hidden_size"), root),
      usual_images.as_configured(source.folder, source.options), usual_tokens.as_configured(config)};

  ModelDescription description = describe_decoder("paddleocr_vl", std::move(table), decoder, rope.context());
  vision.plan_for_any_image(source.options, description);
  return std::make_unique<PaddleOcrVl>(std::move(description), std::move(decoder), std::move(vision));
}

}  // namespace

Family paddleocr_vl_family() {
  return {.model_types = {"paddleocr_vl"},
          .describe = describe_paddleocr_vl,
          .tensor_list = "static_name_to_dyg_name.json",
          .generation_options =
              {{"table_format", &GenerationOptions::table_format,
                takes::choice<TableFormat>({{"otsl", TableFormat::otsl},
                                            {"html", TableFormat::html},
                                            {"markdown", TableFormat::markdown}}),
                "For PaddleOCR-VL, how to write a recognized table; otsl is the model's own tags"}},
          .prepare_serving = leave_room_for_pages};
}

}  // namespace shoal
