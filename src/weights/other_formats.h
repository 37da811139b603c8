#pragma once
#include "base/file.h"

// Weights that Shoal does not read. Each function throws if it finds some, naming the file and the fix.

namespace shoal {

// By a file's first bytes.
void refuse_other_format(const File& file);
// For a folder in which no usable weights were found.
void refuse_other_weight_files(const Path& folder);

}  // namespace shoal
