#include "base/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>

namespace shoal {
namespace {

constexpr uint32_t kF16Sign = 0x8000;
constexpr uint32_t kF16Infinity = 0x7C00;
constexpr uint32_t kF32Infinity = 0x7F800000;
constexpr int kExtraMantissaBits = 13;  // of float32 over float16

uint32_t shift_right_to_even(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1U)) >> count;
}

template <float (*Convert)(uint16_t)>
void widen_each(const void* stored, std::span<float> values) {
  const auto* bytes = static_cast<const std::byte*>(stored);
  for (size_t i = 0; i < values.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, bytes + (i * sizeof(bits)), sizeof(bits));
    values[i] = Convert(bits);
  }
}

template <uint16_t (*Convert)(float)>
void narrow_each(std::span<const float> values, void* stored) {
  auto* bytes = static_cast<std::byte*>(stored);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t bits = Convert(values[i]);
    std::memcpy(bytes + (i * sizeof(bits)), &bits, sizeof(bits));
  }
}

}  // namespace

std::string_view name_of(DType dtype) {
  if (dtype == DType::f32) return "F32";
  return dtype == DType::f16 ? "F16" : "BF16";
}

std::string_view torch_name(DType dtype) {
  if (dtype == DType::f32) return "float32";
  return dtype == DType::f16 ? "float16" : "bfloat16";
}

float f16_to_float(uint16_t bits) {
  const uint32_t magnitude = bits & ~kF16Sign;
  const uint32_t moved = magnitude << kExtraMantissaBits;
  // Scaling by 2^112 moves the exponent's bias from 15 to 127, for subnormals too.
  const uint32_t result = magnitude >= kF16Infinity
                              ? moved | kF32Infinity
                              : std::bit_cast<uint32_t>(std::bit_cast<float>(moved) * 0x1p112F);
  return std::bit_cast<float>(result | ((bits & kF16Sign) << 16));
}

float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t float_to_f16(float value) {
  const uint32_t sign = std::signbit(value) ? kF16Sign : 0;
  const float magnitude = std::abs(value);
  uint32_t bits = 0;
  if (std::isnan(value)) {
    bits = kF16Infinity | 0x200;
  } else if (magnitude < 0x1p-14F) {
    bits = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    const uint32_t rebiased = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
    bits = std::min(shift_right_to_even(rebiased, kExtraMantissaBits), kF16Infinity);
  }
  return static_cast<uint16_t>(sign | bits);
}

uint16_t float_to_bf16(float value) {
  if (std::isnan(value)) return 0x7FC0;
  return static_cast<uint16_t>(shift_right_to_even(std::bit_cast<uint32_t>(value), 16));
}

void widen(DType dtype, const void* stored, std::span<float> values) {
  if (dtype == DType::f16) {
    widen_each<f16_to_float>(stored, values);
  } else if (dtype == DType::bf16) {
    widen_each<bf16_to_float>(stored, values);
  } else if (!values.empty()) {
    std::memcpy(values.data(), stored, values.size_bytes());
  }
}

void narrow(std::span<const float> values, DType dtype, void* stored) {
  if (dtype == DType::f16) {
    narrow_each<float_to_f16>(values, stored);
  } else if (dtype == DType::bf16) {
    narrow_each<float_to_bf16>(values, stored);
  } else if (!values.empty()) {
    std::memcpy(stored, values.data(), values.size_bytes());
  }
}

}  // namespace shoal
