#pragma once

#include <memory>

#include "weights/formats/format.h"

// The formats other than bitsandbytes', each from its quantization_config. They throw for a setting that
// Shoal does not implement.

namespace shoal {

std::shared_ptr<const WeightFormat> make_awq(const JsonObject& settings);
std::shared_ptr<const WeightFormat> make_gptq(const JsonObject& settings);
std::shared_ptr<const WeightFormat> make_compressed_tensors(const JsonObject& settings);
// Also for fbgemm_fp8.
std::shared_ptr<const WeightFormat> make_fp8(const JsonObject& settings);
std::shared_ptr<const WeightFormat> make_modelopt(const JsonObject& settings);
std::shared_ptr<const WeightFormat> make_mxfp4(const JsonObject& settings);

}  // namespace shoal
