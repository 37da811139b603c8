#include "weights/synthetic.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/random.h"
#include "weights/bitsandbytes.h"
#include "weights/bitsandbytes_writer.h"
#include "weights/quantize.h"

namespace shoal {
namespace {

// Values from center - spread to center + spread.
struct Uniform {
  float center = 0;
  float spread = 0;
};

Uniform distribution_of(const TensorSpec& tensor) {
  if (tensor.role == TensorRole::norm_weight) return {1, 0.1F};
  if (tensor.role == TensorRole::floats) return {0, 0.1F};
  // A variance of 1 / inputs.
  return {0, std::numbers::sqrt3_v<float> / std::sqrt(static_cast<float>(tensor.columns.size))};
}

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

using ByteMap = std::array<uint8_t, 256>;

TensorGroup random_bytes(std::string name, Shape shape, const ByteMap& map, uint64_t key) {
  const auto source = [=](int64_t offset, std::span<std::byte> bytes) {
    for (size_t start = 0; start < bytes.size(); start += 8) {
      uint64_t bits = random_bits(key, (offset + start) / 8);
      for (size_t i = start; i < std::min(start + 8, bytes.size()); ++i, bits >>= 8) {
        bytes[i] = std::byte{map[bits & 0xFF]};
      }
    }
  };
  return TensorGroup::streamed({std::move(name), "U8", std::move(shape)}, source);
}

// nf4 has one more positive level than negative. Left so, wide layers would all compute their inputs' mean.
ByteMap zero_mean_codes(QuantType type) {
  const auto balanced = [type](size_t code) { return type == QuantType::nf4 && code == 11 ? 7 : code; };
  ByteMap map = {};
  for (size_t byte = 0; byte < map.size(); ++byte) {
    map[byte] = static_cast<uint8_t>((balanced(byte >> 4) << 4) | balanced(byte & 15));
  }
  return map;
}

TensorGroup constant_floats(std::string name, std::span<const float> values) {
  return TensorGroup::from_bytes({std::move(name), "F32", {std::ssize(values)}}, std::as_bytes(values));
}

// Draws codes directly: quantizing random floats would take ten times as long.
void add_quantized(const TensorSpec& tensor, const Storage& storage, const Quantization& quantization,
                   uint64_t key, std::vector<TensorGroup>& tensors) {
  const SideTensorNames names(tensor.name, quantization);
  const int64_t count = element_count(tensor.shape);
  const int64_t scale_count = ceil_div(count, quantization.block_size);
  const float scale = distribution_of(tensor).spread;
  tensors.push_back(
      random_bytes(tensor.name, {ceil_div(count, 2), 1}, zero_mean_codes(quantization.type), key));
  tensors.push_back(constant_floats(names.codebook, codebook_of(quantization.type)));
  const std::string state = describe_state(tensor.shape, storage.dtype, quantization, scale);
  tensors.push_back(
      TensorGroup::from_bytes({names.state, "U8", {std::ssize(state)}}, std::as_bytes(std::span(state))));
  if (!quantization.nested) {
    tensors.push_back(random_floats(names.scales, DType::f32, {scale_count}, {scale, scale / 4}, ~key));
    return;
  }
  // Any bytes are valid scale codes, and fp4's map changes none.
  tensors.push_back(random_bytes(names.scales, {scale_count}, zero_mean_codes(QuantType::fp4), ~key));
  tensors.push_back(constant_floats(names.nested_codebook, nested_codebook()));
  tensors.push_back(random_floats(names.group_scales, DType::f32, {ceil_div(scale_count, kNestedGroupSize)},
                                  {scale / 3, scale / 8}, key + 1));
}

}  // namespace

std::vector<TensorGroup> random_tensors(const TensorTable& table, const std::vector<Storage>& storage,
                                        uint64_t seed) {
  std::vector<TensorGroup> tensors;
  for (size_t id = 0; id < table.size(); ++id) {
    const TensorSpec& tensor = table[id];
    const uint64_t key = random_bits(seed, id);
    if (const std::optional<Quantization>& quantization = storage[id].quantization) {
      add_quantized(tensor, storage[id], *quantization, key, tensors);
    } else {
      tensors.push_back(
          random_floats(tensor.name, storage[id].dtype, tensor.shape, distribution_of(tensor), key));
    }
  }
  return tensors;
}

}  // namespace shoal
