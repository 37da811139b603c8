// The format of AutoGPTQ and GPTQModel: 4- or 8-bit integers with zero points, stored input by input.

#include <algorithm>

#include "weights/formats/grouped.h"
#include "weights/formats/makers.h"

namespace shoal {
namespace {

Quantization gptq_scheme(const JsonObject& settings) {
  return {.block_size = checked_group_size(settings, "group_size", settings.get<int64_t>("group_size", 128)),
          .codes = read_integer_type(settings, "bits"),
          .scale_dtype = DType::f16,
          .has_zero_points = true,
          .is_reordered = settings.get("desc_act", false)};
}

GroupedLayout::Zeros gptq_zeros(const JsonObject& settings) {
  const char* key = settings.has("checkpoint_format") ? "checkpoint_format" : "format";
  if (read_supported(settings, key, {"gptq", "gptq_v2"}) == "gptq_v2") return GroupedLayout::codes_of_zero;
  // The two ways differ only beside a zero point of 0.
  const auto is_gptqmodel = [](const std::string& maker) { return maker.starts_with("gptqmodel"); };
  return std::ranges::any_of(settings.object("meta").list<std::string>("quantizer"), is_gptqmodel)
             ? GroupedLayout::words_less_one
             : GroupedLayout::less_one;
}

class Gptq final : public GroupedFormat {
 public:
  explicit Gptq(const JsonObject& settings)
      : scheme_(gptq_scheme(settings)),
        zeros_(gptq_zeros(settings)),
        is_symmetric_(settings.get("sym", true)),
        quantizes_head_(settings.get("lm_head", false)) {
    read_supported(settings, "pack_dtype", {"int32"});
    settings.require_neutral("is_marlin_format", "false");
    for (const char* key : {"adapter", "rotation"}) settings.require_neutral(key);
    // GPTQModel's settings for single modules: "-:" leaves them alone, and "+:" or nothing changes them.
    const JsonObject dynamic = settings.object("dynamic");
    for (const std::string& key : dynamic.keys()) {
      if (key.starts_with("-:")) {
        left_alone_.emplace_back(key.substr(2), dynamic, key);
      } else {
        overrides_.emplace_back(NamePattern(key.substr(key.starts_with("+:") ? 2 : 0), dynamic, key),
                                gptq_scheme(dynamic.object(key).over(settings)));
      }
    }
  }

  std::string_view name() const override { return "gptq"; }

 private:
  bool quantizes(const TensorSpec& tensor) const override {
    const auto matches = [&](const NamePattern& pattern) { return pattern.matches(module_of(tensor.name)); };
    return (tensor.role == TensorRole::decoder_matrix ||
            (quantizes_head_ && tensor.site.kind == Site::output)) &&
           std::ranges::none_of(left_alone_, matches);
  }

  std::vector<Quantization> schemes(const Checkpoint& /*checkpoint*/,
                                    const TensorSpec& tensor) const override {
    std::vector<Quantization> all;
    for (const auto& [pattern, scheme] : overrides_) {
      if (pattern.matches(module_of(tensor.name))) all.push_back(scheme);
    }
    all.push_back(scheme_);
    return all;
  }

  GroupedLayout layout(const Checkpoint& checkpoint, const TensorSpec& tensor,
                       const Quantization& quantization) const override {
    const std::string module = module_of(tensor.name);
    GroupedLayout stored(tensor, quantization);
    stored.codes.store_transposed(module + ".qweight", PackedArray::columns);
    stored.scales.store_transposed(module + ".scales", PackedArray::none);
    if (stored.zero_points) stored.zero_points->store_transposed(module + ".qzeros", PackedArray::rows);
    stored.zeros = zeros_;
    stored.is_symmetric = is_symmetric_;
    // Some makers leave it out where it says nothing.
    if (quantization.is_reordered || checkpoint.lists(module + ".g_idx") ||
        !checkpoint.has_list_for(tensor.name)) {
      stored.groups = module + ".g_idx";
    }
    return stored;
  }

  Quantization scheme_;
  GroupedLayout::Zeros zeros_;
  bool is_symmetric_;
  bool quantizes_head_;
  std::vector<NamePattern> left_alone_;
  std::vector<std::pair<NamePattern, Quantization>> overrides_;
};

}  // namespace

std::shared_ptr<const WeightFormat> make_gptq(const JsonObject& settings) {
  return std::make_shared<const Gptq>(settings);
}

}  // namespace shoal
