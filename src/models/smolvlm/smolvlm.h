#pragma once

#include "models/interface/family.h"

namespace shoal {

// SmolVLM and Idefics3: a SigLIP encoder over square tiles, whose features a pixel shuffle and one matrix
// bring to a Llama decoder.
Family smolvlm_family();

}  // namespace shoal
