#pragma once

#include "base/file.h"
#include "models/interface/model.h"

namespace shoal::cli {

// Gives a folder the tokenizer and chat template that it lacks, so that a checkpoint with random weights can
// take text. Each byte is a token, and the other ids are made-up words. A tiny vocabulary gets none.
void write_synthetic_text(const StandInText& text, const Path& folder);

}  // namespace shoal::cli
