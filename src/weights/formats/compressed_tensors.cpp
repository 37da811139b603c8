// The format of llm-compressor: packed 4- or 8-bit integers, or FP8, stored output by output.

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "weights/formats/grouped.h"
#include "weights/formats/makers.h"
#include "weights/inventory.h"

namespace shoal {
namespace {

// One of config_groups.
struct TargetGroup {
  TargetGroup(const JsonObject& group, const JsonObject& settings)
      : targets(group, "targets"),
        takes_any_linear(std::ranges::count(group.list<std::string>("targets"), "Linear") > 0) {
    const JsonObject weights = group.object("weights");
    const std::string format = read_supported(group.has("format") ? group : settings, "format",
                                              {"pack-quantized", "float-quantized", "naive-quantized"});
    if (format == "pack-quantized") {
      read_supported(weights, "type", {"int"});
      scheme.codes = read_integer_type(weights, "num_bits");
      scheme.has_zero_points = !weights.get("symmetric", true);
    } else {
      read_supported(weights, "type", {"float"});
      weights.require_neutral("num_bits", "8");
      weights.require_neutral("symmetric", "true");
      scheme.codes = CodeType::e4m3;
    }
    read_strategy(weights);
    const Json order = weights.json().value("actorder", Json());
    scheme.is_reordered = order == true || order == "group" || order == "dynamic";
  }

  void read_strategy(const JsonObject& weights) {
    std::string strategy = read_supported(weights, "strategy", {"tensor", "channel", "group", "block"});
    if (!weights.has("strategy") && weights.has("group_size")) strategy = "group";
    scheme.block_size = kWholeRow;
    if (strategy == "tensor") scheme.block_rows = kWholeRow;
    if (strategy == "block") read_block_shape(weights, "block_structure", scheme);
    if (strategy == "group") {
      scheme.block_size = checked_group_size(weights, "group_size", weights.required<int64_t>("group_size"));
    }
  }

  ModuleNames targets;
  bool takes_any_linear;
  Quantization scheme;
};

class CompressedTensors final : public GroupedFormat {
 public:
  explicit CompressedTensors(const JsonObject& settings) : ignored_(settings, "ignore") {
    read_supported(settings.object("sparsity_config"), "format", {"dense"});
    settings.require_neutral("transform_config");
    const JsonObject groups = settings.object("config_groups");
    for (const std::string& key : groups.keys()) {
      const auto group = groups.required<JsonObject>(key);
      if (group.has("weights")) groups_.emplace_back(group, settings);
    }
  }

  std::string_view name() const override { return "compressed-tensors"; }

 private:
  bool quantizes(const TensorSpec& tensor) const override {
    const auto takes_it = [&](const TargetGroup& group) {
      return group.takes_any_linear || group.targets.contain(tensor);
    };
    return !ignored_.contain(tensor) && std::ranges::any_of(groups_, takes_it);
  }

  // A module's name counts before its class. The others follow, since transformers may have renamed it.
  std::vector<Quantization> schemes(const Checkpoint& checkpoint, const TensorSpec& tensor) const override {
    std::vector<std::pair<int, Quantization>> ranked;
    for (const TargetGroup& group : groups_) {
      Quantization scheme = group.scheme;
      if (scheme.codes != CodeType::e4m3 && checkpoint.lists(tensor.name + "_zero_point")) {
        scheme.has_zero_points = true;
      }
      if (checkpoint.lists(tensor.name + "_g_idx")) scheme.is_reordered = true;
      scheme.scale_dtype = configured_dtype(checkpoint.config());
      const int of_class = group.takes_any_linear ? 1 : 2;
      ranked.emplace_back(group.targets.contain(tensor) ? 0 : of_class, scheme);
    }
    std::ranges::stable_sort(ranked, {}, &std::pair<int, Quantization>::first);
    std::vector<Quantization> all;
    all.reserve(ranked.size());
    for (const auto& [rank, scheme] : ranked) all.push_back(scheme);
    return all;
  }

  GroupedLayout layout(const Checkpoint& checkpoint, const TensorSpec& tensor,
                       const Quantization& quantization) const override {
    GroupedLayout stored(tensor, quantization);
    stored.scales.name = tensor.name + "_scale";
    if (quantization.is_reordered) stored.groups = tensor.name + "_g_idx";
    if (quantization.codes == CodeType::e4m3) {
      stored.codes.name = tensor.name;
      stored.codes.dtype = "F8_E4M3";
      return stored;
    }
    stored.codes.name = tensor.name + "_packed";
    stored.codes.packing = PackedArray::columns;
    stored.shape = tensor.name + "_shape";
    if (std::optional<PackedArray>& zero_points = stored.zero_points) {
      zero_points->name = tensor.name + "_zero_point";
      // Only those of single rows are packed, and early versions packed none.
      const std::optional<StoredTensor> found = checkpoint.find(zero_points->name);
      if (found ? found->header.dtype == "I8" : quantization.block_rows > 1) {
        zero_points->dtype = "I8";
        zero_points->bits = 8;
        stored.zeros = GroupedLayout::signed_levels;
      } else {
        zero_points->packing = PackedArray::rows;
      }
    }
    return stored;
  }

  ModuleNames ignored_;
  std::vector<TargetGroup> groups_;
};

}  // namespace

std::shared_ptr<const WeightFormat> make_compressed_tensors(const JsonObject& settings) {
  return std::make_shared<const CompressedTensors>(settings);
}

}  // namespace shoal
