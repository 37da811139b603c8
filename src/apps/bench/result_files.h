#pragma once

#include "base/file.h"
#include "base/json.h"

// A benchmark's results as JSON, CSV or HDF5, by the file's extension.

namespace shoal::timing {

// Throws an InputError for what is known to fail before there are any.
void check_results_path(const Path& path);

void write_results(const OrderedJson& results, const Path& path);

}  // namespace shoal::timing
