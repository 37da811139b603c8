#pragma once

#include <memory>

#include "models/interface/family.h"
#include "models/shared/grid_model.h"
#include "models/shared/standard_decoder.h"

namespace shoal {

// Qwen3.5, dense: a decoder of gated delta-rule and gated attention layers, with or without its vision
// encoder.
Family qwen3_5_family();

// Its parts, for models that are built on it.
namespace qwen3_5 {

inline constexpr std::string_view kTurnStart = "<|im_start|>";
inline constexpr std::string_view kTurnEnd = "<|im_end|>";
inline constexpr std::string_view kEndOfText = "<|endoftext|>";

int64_t max_positions_of(const JsonObject& text);
// All but the embedding and the head. `model` is the scope that holds the layers. Without `feed_forward`,
// they have the dense MLP.
DecoderSpec describe_layers(const JsonObject& text, const TableScope& model,
                            const FeedForwardMaker& feed_forward = nullptr);
// All but the encoder's `max_patches`. `source` is that of the whole model.
GridModel::Vision describe_vision(const ModelSource& source, const TableScope& root);
std::unique_ptr<Model> describe_whole(const ModelSource& source, const JsonObject& text,
                                      const FeedForwardMaker& feed_forward);

}  // namespace qwen3_5
}  // namespace shoal
