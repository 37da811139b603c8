// AutoAWQ's GEMM format: 4-bit integers with zero points, stored input by input.

#include "weights/formats/grouped.h"
#include "weights/formats/makers.h"

namespace shoal {
namespace {

class Awq final : public GroupedFormat {
 public:
  explicit Awq(const JsonObject& settings) : left_alone_(settings, "modules_to_not_convert") {
    for (const char* key : {"version", "format", "checkpoint_format"}) {
      read_supported(settings, key, {"gemm"});
    }
    if (settings.get<std::string>("backend", "") == "llm-awq") {
      settings.reject("backend", "is llm-awq, which is not supported");
    }
    // quant_config.json has names of its own.
    const char* bits = settings.has("w_bit") ? "w_bit" : "bits";
    const char* group = settings.has("q_group_size") ? "q_group_size" : "group_size";
    if (const auto count = settings.get<int64_t>(bits, 4); count != 4) {
      settings.reject(bits, "is " + std::to_string(count) + ", which is not supported; AWQ has 4");
    }
    scheme_ = {.block_size = checked_group_size(settings, group, settings.get<int64_t>(group, 128)),
               .codes = CodeType::int4,
               .scale_dtype = DType::f16,
               .has_zero_points = settings.get("zero_point", true)};
  }

  std::string_view name() const override { return "awq"; }

 private:
  bool quantizes(const TensorSpec& tensor) const override {
    return tensor.role == TensorRole::decoder_matrix && !left_alone_.contain(tensor);
  }

  std::vector<Quantization> schemes(const Checkpoint& checkpoint, const TensorSpec& tensor) const override {
    Quantization scheme = scheme_;
    scheme.has_zero_points = scheme.has_zero_points || checkpoint.lists(module_of(tensor.name) + ".qzeros");
    return {scheme};
  }

  GroupedLayout layout(const Checkpoint& /*checkpoint*/, const TensorSpec& tensor,
                       const Quantization& quantization) const override {
    const std::string module = module_of(tensor.name);
    GroupedLayout stored(tensor, quantization);
    stored.codes.store_transposed(module + ".qweight", PackedArray::interleaved_rows);
    stored.scales.store_transposed(module + ".scales", PackedArray::none);
    if (stored.zero_points) {
      stored.zero_points->store_transposed(module + ".qzeros", PackedArray::interleaved_rows);
    }
    return stored;
  }

  ModuleNames left_alone_;
  Quantization scheme_;
};

}  // namespace

std::shared_ptr<const WeightFormat> make_awq(const JsonObject& settings) {
  return std::make_shared<const Awq>(settings);
}

}  // namespace shoal
