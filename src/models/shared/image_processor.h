#pragma once

#include "base/json.h"
#include "base/option.h"
#include "image/patches.h"
#include "image/resample.h"
#include "shoal/options.h"

// The settings that transformers' image processors have in common.
namespace shoal {

// Empty if the folder has none.
JsonObject load_processor(const Path& folder);

// `patches` with the processor's normalization and rescaling.
PatchFormat with_colours(PatchFormat patches, const JsonObject& processor);

Filter read_filter(const JsonObject& processor, Filter usual);

// Throws unless the processor's `size`, if it has one, is a square of `side` pixels.
void require_square(const JsonObject& processor, int64_t side);

inline constexpr int64_t kMaxEdge = 4096;  // transformers scales no image beyond this
Option<EngineOptions> longest_edge_option();

}  // namespace shoal
