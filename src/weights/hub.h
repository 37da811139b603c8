#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace shoal {

// The folder that `name` stands for: itself if it exists, else the snapshot of org/name in the Hugging Face
// cache, at a branch, tag or commit. Nothing is downloaded.
Path resolve_model_folder(const std::string& name, const std::optional<std::string>& revision = std::nullopt);

}  // namespace shoal
