#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "weights/formats/format.h"

namespace shoal {

// Where some makers put what others put in config.json's quantization_config.
inline constexpr auto kQuantizationFiles =
    std::to_array<std::string_view>({"hf_quant_config.json", "quantize_config.json", "quant_config.json"});

// The format that a configuration and the files beside it name; bitsandbytes if they name none. Throws for
// one that Shoal lacks.
std::shared_ptr<const WeightFormat> weight_format_of(const JsonObject& config, const Path& folder,
                                                     bool is_beside_plain_weights = false);
std::shared_ptr<const WeightFormat> weight_format_of(const Checkpoint& checkpoint);

// Whether the checkpoint has the tensor under its own name, or under that of any format's codes.
bool lists_in_any_format(const Checkpoint& checkpoint, const std::string& tensor);

// For a stored tensor that nothing reads. Throws if its name shows that it changes the weights.
void refuse_foreign_tensor(const Checkpoint& checkpoint, const std::string& name);

}  // namespace shoal
