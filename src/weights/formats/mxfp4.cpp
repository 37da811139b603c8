// Experts in the Open Compute Project's MXFP4: blocks of 32 E2M1 floats under a power of two. Kernels take it
// as a codebook with nested scales.

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "weights/formats/makers.h"
#include "weights/formats/module_names.h"
#include "weights/formats/packed_array.h"
#include "weights/random_tensors.h"

namespace shoal {
namespace {

constexpr int64_t kMxBlock = kMxfp4.block_size;
constexpr int kMxExponentBias = 127;
// Levels must lie between -1 and 1, so they are divided by 2^3, and the scales are multiplied by it.
constexpr int kMxLevelShift = 3;
constexpr std::array kMxMagnitudes = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};

Memory filled_floats(int64_t count, const std::function<float(int)>& value_of) {
  Memory memory = Memory::allocate(count * int64_t{sizeof(float)});
  for (int i = 0; i < count; ++i) memory.data<float>()[i] = value_of(i);
  return memory;
}

BlockScales mx_tables(int64_t scale_count) {
  static const Memory powers = filled_floats(kScaleCodebookSize, [](int code) {
    return code == kScaleCodebookSize - 1 ? std::numeric_limits<float>::quiet_NaN()
                                          : std::ldexp(1.0F, code - kMxExponentBias + kMxLevelShift);
  });
  BlockScales tables = {.span = kMxBlock};
  for (size_t code = 0; code < kMxMagnitudes.size(); ++code) {
    tables.codebook[code] = std::ldexp(kMxMagnitudes.at(code), -kMxLevelShift);
    tables.codebook[code + kMxMagnitudes.size()] = -tables.codebook[code];
  }
  tables.nested = {
      .codebook = powers,
      .group_scales = filled_floats(ceil_div(scale_count, kNestedGroupSize) + 1, [](int) { return 1.0F; }),
      .group_size = kNestedGroupSize};
  return tables;
}

TensorEntry mx_codes(const TensorSpec& tensor) {
  return {tensor.name + "_blocks", "U8", {tensor.row_count(), tensor.columns.size / kMxBlock, kMxBlock / 2}};
}
TensorEntry mx_scales(const TensorSpec& tensor) {
  return {tensor.name + "_scales", "U8", {tensor.row_count(), tensor.columns.size / kMxBlock}};
}

class Mxfp4 final : public WeightFormat {
 public:
  explicit Mxfp4(const JsonObject& settings) : left_alone_(settings, "modules_to_not_convert") {}

  std::string_view name() const override { return "mxfp4"; }

  std::optional<Quantization> configured(const Checkpoint& /*checkpoint*/,
                                         const TensorSpec& tensor) const override {
    const bool is_quantized = tensor.site.is_in_expert() && tensor.is_matrix() &&
                              !left_alone_.contain(tensor) && tensor.columns.size % kMxBlock == 0;
    return is_quantized ? std::optional(kMxfp4) : std::nullopt;
  }

  std::optional<Quantization> find(const Checkpoint& checkpoint, const TensorSpec& tensor) const override {
    return checkpoint.lists(mx_codes(tensor).name) ? std::optional(kMxfp4) : std::nullopt;
  }

  std::vector<StoredPart> parts(const Checkpoint& /*checkpoint*/, const TensorSpec& tensor,
                                const Quantization& /*quantization*/) const override {
    return {{mx_codes(tensor).name, StoredPart::by_outputs},
            {mx_scales(tensor).name, StoredPart::by_outputs}};
  }

  void check_headers(const Checkpoint& checkpoint, const TensorSpec& tensor,
                     const Quantization& /*quantization*/) const override {
    for (const TensorEntry& entry : {mx_codes(tensor), mx_scales(tensor)}) {
      const std::optional<StoredTensor> stored = checkpoint.find(entry.name);
      if (!stored) continue;
      if (tensor.columns.size % kMxBlock != 0) {
        fail("{} is in blocks of {}, but config.json implies {} inputs", stored->place(), kMxBlock,
             tensor.columns.size);
      }
      if (stored->header.dtype == entry.dtype && stored->header.shape == entry.shape) continue;
      fail("{} is {} {}, but a matrix of {} in mxfp4 needs {} {}", stored->place(), stored->header.dtype,
           describe(stored->header.shape), describe(tensor.shape), entry.dtype, describe(entry.shape));
    }
  }

  PieceReader open(const Checkpoint& checkpoint, const TensorSpec& tensor,
                   const Quantization& /*quantization*/, int /*threads*/) const override {
    return [codes = checkpoint.at(mx_codes(tensor).name), scales = checkpoint.at(mx_scales(tensor).name),
            tables = mx_tables(element_count(tensor.shape) / kMxBlock)](const Window& values) {
      const Memory swapped = Memory::allocate(values.rows * values.width / 2);
      copy_window(codes.upright(), values.over(2), swapped.data());
      swap_nibbles({swapped.data<uint8_t>(), static_cast<size_t>(swapped.size())});
      return MatrixPiece{
          .values = swapped,
          .quantized = tables.for_window(values.first, values.stride,
                                         read_window(scales.upright(), values.over(kMxBlock), 1))};
    };
  }

  std::vector<TensorGroup> random_parts(const Checkpoint& /*checkpoint*/, const TensorSpec& tensor,
                                        const Storage& /*storage*/, float spread,
                                        uint64_t key) const override {
    ByteMap exponents = {};
    exponents.fill(
        static_cast<uint8_t>(kMxExponentBias + std::lround(std::log2(spread / kMxMagnitudes.back()))));
    return {random_bytes(mx_codes(tensor), replacing_nibble(0, 0), key),
            random_bytes(mx_scales(tensor), exponents, key)};
  }

 private:
  ModuleNames left_alone_;
};

}  // namespace

std::shared_ptr<const WeightFormat> make_mxfp4(const JsonObject& settings) {
  return std::make_shared<const Mxfp4>(settings);
}

}  // namespace shoal
