#include "weights/random_tensors.h"

#include <algorithm>
#include <vector>

#include "base/random.h"

namespace shoal {

TensorGroup random_floats(std::string name, DType dtype, Shape shape, Uniform uniform, uint64_t key) {
  const auto source = [=](int64_t offset, std::span<std::byte> bytes) {
    std::vector<float> values(bytes.size() / size_of(dtype));
    int64_t index = offset / size_of(dtype);
    for (float& value : values) {
      const auto bits = static_cast<int32_t>(random_bits(key, index++));
      value = uniform.center + (uniform.spread * 0x1p-31F * static_cast<float>(bits));
    }
    narrow(values, dtype, bytes.data());
  };
  return TensorGroup::streamed({std::move(name), std::string(name_of(dtype)), std::move(shape)}, source);
}

TensorGroup random_bytes(TensorEntry entry, const ByteMap& map, uint64_t key) {
  const auto source = [=](int64_t offset, std::span<std::byte> bytes) {
    for (size_t start = 0; start < bytes.size(); start += 8) {
      uint64_t bits = random_bits(key, (offset + start) / 8);
      for (size_t i = start; i < std::min(start + 8, bytes.size()); ++i, bits >>= 8) {
        bytes[i] = std::byte{map[bits & 0xFF]};
      }
    }
  };
  return TensorGroup::streamed(std::move(entry), source);
}

ByteMap replacing_nibble(uint8_t code, uint8_t replacement) {
  const auto replaced = [&](size_t nibble) { return nibble == code ? replacement : nibble; };
  ByteMap map = {};
  for (size_t byte = 0; byte < map.size(); ++byte) {
    map[byte] = static_cast<uint8_t>((replaced(byte >> 4) << 4) | replaced(byte & 15));
  }
  return map;
}

}  // namespace shoal
