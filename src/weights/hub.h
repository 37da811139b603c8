#pragma once

#include <string>

#include "base/file.h"

namespace shoal {

// The folder that `name` stands for: itself if it exists, else the snapshot of org/name in the Hugging Face
// cache. Nothing is downloaded.
Path resolve_model_folder(const std::string& name);

}  // namespace shoal
