#pragma once

#include <memory>

#include "engine/model.h"

namespace shoal {

// PaddleOCR-VL: a SigLIP encoder at native resolution, and an ERNIE decoder with three-axis positions.
std::unique_ptr<Model> describe_paddleocr_vl(const ModelSource& source);

}  // namespace shoal
