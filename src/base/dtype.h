#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace shoal {

// No tensor is stored as f64; it only carries exact sums between ranks.
enum class DType : uint8_t { f32, f16, bf16, f64 };

constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::f64) return 8;
  return dtype == DType::f32 ? 4 : 2;
}
// As safetensors spells it.
std::string_view name_of(DType dtype);
// As PyTorch does.
std::string_view torch_name(DType dtype);

float f16_to_float(uint16_t bits);
float bf16_to_float(uint16_t bits);
// Both round to nearest, ties to even.
uint16_t float_to_f16(float value);
uint16_t float_to_bf16(float value);

// Converts `values.size()` numbers from or to `dtype`. The stored side need not be aligned.
void widen(DType dtype, const void* stored, std::span<float> values);
void narrow(std::span<const float> values, DType dtype, void* stored);

}  // namespace shoal
