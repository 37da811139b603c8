#pragma once

#include "base/json.h"
#include "image/patches.h"
#include "image/resample.h"

// The settings that transformers' image processors have in common.
namespace shoal {

// Empty if the folder has none.
JsonObject load_processor(const Path& folder);

// `patches` with the processor's normalization and rescaling.
PatchFormat with_colours(PatchFormat patches, const JsonObject& processor);

Filter read_filter(const JsonObject& processor, Filter usual);

}  // namespace shoal
