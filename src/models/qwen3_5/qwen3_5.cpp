#include "models/qwen3_5/qwen3_5.h"

#include "layers/decoder.h"
#include "models/qwen2_vl/qwen2_vl.h"
#include "models/qwen3_vl/qwen3_vl.h"
#include "models/shared/config_keys.h"

namespace shoal {

GridModel::Vision qwen3_5::describe_vision(const ModelSource& source, const TableScope& root) {
  GridModel::Vision vision = qwen3_vl::describe_vision(source, root, /*tapped_blocks=*/{});
  vision.tokens = qwen2_vl::read_tokens(source.config, 248053, 248056);
  return vision;
}

std::unique_ptr<Model> qwen3_5::describe_whole(const ModelSource& source, const JsonObject& text,
                                               const FeedForwardMaker& feed_forward) {
  const JsonObject& config = source.config;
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
  DecoderSpec decoder = qwen3_5::describe_layers(text, root.inside(prefix), feed_forward);
  add_embedding_and_head(source, root, prefix, text.count("vocab_size", 248320),
                         text.count("hidden_size", 4096), may_tie, decoder);
  const auto type = config.required<std::string>("model_type");
  if (!has_vision) {
    return text_model({describe_decoder(type, std::move(table), decoder, max_positions), decoder});
  }

  GridModel::Vision vision = qwen3_5::describe_vision(source, root);
  return grid_model(source, {describe_decoder(type, std::move(table), decoder, max_positions), decoder},
                    std::move(vision));
}

Family qwen3_5_family() {
  return {.model_types = {"qwen3_5", "qwen3_5_text"},
          .describe =
              [](const ModelSource& source) {
                return qwen3_5::describe_whole(source, text_config_of(source.config), nullptr);
              },
          .prepare_serving = leave_room_for_pages};
}

}  // namespace shoal
