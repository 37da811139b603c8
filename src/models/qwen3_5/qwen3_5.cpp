#include "models/qwen3_5/qwen3_5.h"

#include "layers/decoder.h"
#include "models/shared/config_keys.h"

namespace shoal {

namespace {

std::unique_ptr<Model> describe_qwen3_5(const ModelSource& source) {
  const JsonObject& config = source.config;
  const JsonObject text = config.optional<JsonObject>("text_config").value_or(config);
  const bool has_vision = config.has("vision_config");
  // A copy without the vision encoder may keep the longer names, and one without the head lacks their first
  // part.
  const std::string nested = "model.language_model.";
  const std::string prefix = has_vision ? source.prefix_of("norm.weight", {nested, "language_model."})
                                        : source.prefix_of("norm.weight", {"model.", nested, ""});
  const bool may_tie = config.get("tie_word_embeddings", text.get("tie_word_embeddings", false));
  const int64_t max_positions = qwen3_5::max_positions_of(text);

  TensorTable table;
  const TableScope root(table, "");
  DecoderSpec decoder = qwen3_5::describe_layers(text, root.inside(prefix));
  add_embedding_and_head(source, root, prefix, text.count("vocab_size", 248320),
                         text.count("hidden_size", 4096), may_tie, decoder);
  if (!has_vision) {
    return std::make_unique<Model>(describe_decoder(config.required<std::string>("model_type"),
                                                    std::move(table), decoder, max_positions),
                                   decoder);
  }

  GridModel::Vision vision = qwen3_5::describe_vision(source, root);

  ModelDescription description = describe_decoder("qwen3_5", std::move(table), decoder, max_positions);
  vision.plan_for_any_image(source.options, description);
  return std::make_unique<GridModel>(std::move(description), std::move(decoder), std::move(vision));
}

}  // namespace

Family qwen3_5_family() {
  return {.model_types = {"qwen3_5", "qwen3_5_text"},
          .describe = describe_qwen3_5,
          .prepare_serving = leave_room_for_pages};
}

}  // namespace shoal
