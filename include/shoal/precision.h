#pragma once

#include <cstdint>

namespace shoal {

enum class Precision : uint8_t {
  fast,  // block-scaled integers on a CPU, bfloat16 on a GPU; a 16-bit key/value cache
  f32,   // float32 arithmetic on the stored weights, for checking
};

// bitsandbytes' two 4-bit formats.
enum class QuantType : uint8_t { nf4, fp4 };

}  // namespace shoal
