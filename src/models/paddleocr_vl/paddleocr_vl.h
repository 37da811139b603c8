#pragma once

#include <memory>

#include "models/interface/family.h"

namespace shoal {

// PaddleOCR-VL: a SigLIP encoder at native resolution, and an ERNIE decoder with three-axis positions.
Family paddleocr_vl_family();

}  // namespace shoal
