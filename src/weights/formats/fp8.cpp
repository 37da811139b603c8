// FP8 weights under their usual names, as DeepSeek, Qwen, AutoFP8, FBGEMM and NVIDIA's ModelOpt write them.

#include <algorithm>

#include "weights/formats/grouped.h"
#include "weights/formats/makers.h"

namespace shoal {
namespace {

constexpr Quantization kPerChannel = {.block_size = kWholeRow, .codes = CodeType::e4m3};
constexpr Quantization kPerTensor = {
    .block_size = kWholeRow, .codes = CodeType::e4m3, .block_rows = kWholeRow};

class Fp8 final : public GroupedFormat {
 public:
  Fp8(std::string_view name, const JsonObject& settings, std::vector<Quantization> schemes)
      : name_(name), schemes_(std::move(schemes)) {
    for (const char* key : {"modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules"}) {
      left_alone_.emplace_back(settings, key);
    }
  }

  std::string_view name() const override { return name_; }

 private:
  bool quantizes(const TensorSpec& tensor) const override {
    return tensor.role == TensorRole::decoder_matrix &&
           std::ranges::none_of(left_alone_, [&](const ModuleNames& names) { return names.contain(tensor); });
  }

  std::vector<Quantization> schemes(const Checkpoint& /*checkpoint*/,
                                    const TensorSpec& /*tensor*/) const override {
    return schemes_;
  }

  GroupedLayout layout(const Checkpoint& checkpoint, const TensorSpec& tensor,
                       const Quantization& quantization) const override {
    GroupedLayout stored(tensor, quantization);
    stored.codes.name = tensor.name;
    stored.codes.dtype = "F8_E4M3";
    // Codes are multiplied by either.
    const std::string plain = tensor.name + "_scale";
    const std::string inverse = plain + "_inv";
    const bool is_usually_inverse = name_ == "fp8" && quantization.block_size != kWholeRow;
    stored.scales.name =
        checkpoint.lists(inverse) || (is_usually_inverse && !checkpoint.lists(plain)) ? inverse : plain;
    return stored;
  }

  std::string_view name_;
  std::vector<Quantization> schemes_;
  std::vector<ModuleNames> left_alone_;
};

}  // namespace

std::shared_ptr<const WeightFormat> make_fp8(const JsonObject& settings) {
  read_supported(settings, "fmt", {"e4m3"});
  if (settings.get<std::string>("quant_method", "") == "fbgemm_fp8") {
    return std::make_shared<const Fp8>("fbgemm_fp8", settings, std::vector{kPerChannel});
  }
  std::vector<Quantization> schemes = {kPerTensor, kPerChannel};
  if (settings.has("weight_block_size")) {
    schemes.resize(1);
    read_block_shape(settings, "weight_block_size", schemes.front());
  }
  return std::make_shared<const Fp8>("fp8", settings, std::move(schemes));
}

std::shared_ptr<const WeightFormat> make_modelopt(const JsonObject& settings) {
  const std::string algorithm =
      read_supported(settings, "quant_algo", {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo"});
  std::vector<Quantization> schemes = {kPerTensor, kPerChannel};
  if (algorithm == "fp8_per_channel_per_token") schemes = {kPerChannel};
  if (algorithm == "fp8_pb_wo") schemes = {{.block_size = 128, .codes = CodeType::e4m3, .block_rows = 128}};
  return std::make_shared<const Fp8>("modelopt", settings, std::move(schemes));
}

}  // namespace shoal
