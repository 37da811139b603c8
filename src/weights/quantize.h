#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "device/matrix.h"
#include "shoal/precision.h"

namespace shoal {

std::string_view name_of(QuantType type);
const Codebook& codebook_of(QuantType type);

// Quantizes blocks of values to the same codes and scales as bitsandbytes.
class Quantizer {
 public:
  explicit Quantizer(QuantType type);

  // Writes kBlockValues / 2 bytes and returns the block's scale. Pad a short block with zeros.
  float quantize(std::span<const float, kBlockValues> values, uint8_t* codes) const;
  // The same for one stored block per element of `scales`.
  void quantize_blocks(DType dtype, const std::byte* stored, std::span<float> scales, uint8_t* codes,
                       int threads) const;

 private:
  std::array<uint8_t, 16> codes_by_level_ = {};  // ascending
  std::array<float, 15> midpoints_ = {};
};

}  // namespace shoal
