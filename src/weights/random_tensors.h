#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "weights/safetensors_writer.h"

// The same key gives the same bytes.

namespace shoal {

// Values from center - spread to center + spread.
struct Uniform {
  float center = 0;
  float spread = 0;
};

TensorGroup random_floats(std::string name, DType dtype, Shape shape, Uniform uniform, uint64_t key);

// What each random byte is replaced with.
using ByteMap = std::array<uint8_t, 256>;
TensorGroup random_bytes(TensorEntry entry, const ByteMap& map, uint64_t key);

// For bytes of two 4-bit codes, in which `code` is replaced.
ByteMap replacing_nibble(uint8_t code, uint8_t replacement);

}  // namespace shoal
