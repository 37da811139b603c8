#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace shoal::cogwam {

// MessagePack, as CogWAM's client writes it. A NumPy array is a map with binary keys; here they are strings.

// NumPy's scalars become plain numbers. Throws an InputError unless `bytes` are one whole value, within
// limits.
Json unpack(std::string_view bytes);
std::string pack(const Json& value);

struct NumpyArray {
  // Throws an InputError that starts with `place`.
  static NumpyArray of(const Json& value, std::string_view place);
  static bool is(const Json& value);
  static Json from_floats(std::span<const float> values, const std::vector<int64_t>& shape);

  int64_t size() const { return std::ssize(data) / item_bytes; }
  double at(int64_t index) const { return read(&data[index * item_bytes]); }

  std::vector<int64_t> shape;
  std::span<const uint8_t> data;  // of the value, in C's order
  int64_t item_bytes = 1;
  bool is_real = false;
  double (*read)(const uint8_t*) = nullptr;
};

}  // namespace shoal::cogwam
