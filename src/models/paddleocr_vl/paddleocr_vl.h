#pragma once

#include <memory>

#include "models/model.h"

namespace shoal {

// PaddleOCR-VL: a SigLIP tower at native resolution, and an ERNIE decoder with three-axis positions.
std::unique_ptr<Model> describe_paddleocr_vl(const ModelSource& source);

}  // namespace shoal
