#include "weights/split_manifest.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/json.h"
#include "weights/quantize.h"
#include "weights/safetensors.h"

namespace shoal {
namespace {

// The second added integer and FP8 weights, and the third whole experts and MXFP4. A folder is written as the
// earliest that can hold it.
constexpr int64_t kFormatVersion = 3;
constexpr int64_t kMaxWeight = 1 << 16;

Division read_division(const JsonObject& manifest) {
  Division division = {.has_whole_segments = manifest.get("reproducible", false),
                       .deals_experts = manifest.get("expert_parallel", false)};
  int64_t first_layer = 0;
  for (const JsonObject& stage : manifest.list<JsonObject>("stages")) {
    const Range layers = {first_layer, first_layer + stage.count("layers")};
    first_layer = layers.end;
    const StageShard& share =
        division.stages.emplace_back(StageShard{layers, stage.list<int64_t>("weights")});
    const auto is_weight = [](int64_t weight) { return weight > 0 && weight <= kMaxWeight; };
    if (share.weights.empty() || std::ssize(share.weights) != division.tp() ||
        !std::ranges::all_of(share.weights, is_weight)) {
      stage.reject("weights", fmt::format("must hold a number from 1 to {} for each rank", kMaxWeight));
    }
  }
  if (division.stages.empty()) manifest.reject("stages", "is missing");
  return division;
}

DType read_dtype(const JsonObject& tensor, std::string_view key) {
  const std::optional<DType> dtype = TensorHeader{tensor.required<std::string>(key)}.float_dtype();
  if (!dtype) tensor.reject(key, "must be F32, F16 or BF16");
  return *dtype;
}

Quantization read_quantization(const JsonObject& tensor, const std::string& type) {
  const int64_t block_size = tensor.count("block_size", std::nullopt, kWholeRow);
  if (!std::has_single_bit<uint64_t>(block_size) || block_size < kBlockValues / 2) {
    tensor.reject("block_size", "must be a power of two from 32");
  }
  if (type == kMxfp4.code_name()) return kMxfp4;
  if (type == "nf4" || type == "fp4") {
    return {type == "nf4" ? QuantType::nf4 : QuantType::fp4, tensor.required<bool>("nested"), block_size};
  }
  for (const CodeType codes : {CodeType::int4, CodeType::int8, CodeType::e4m3}) {
    if (type != name_of(codes)) continue;
    return {.block_size = block_size,
            .codes = codes,
            .scale_dtype = read_dtype(tensor, "scale_dtype"),
            .has_zero_points = tensor.required<bool>("zero_points"),
            .is_reordered = tensor.required<bool>("reordered")};
  }
  tensor.reject("quant_type", "must be nf4, fp4, mxfp4, int4, int8 or fp8");
}

Storage read_storage(const JsonObject& tensor) {
  Storage storage = {read_dtype(tensor, "dtype")};
  if (const auto type = tensor.optional<std::string>("quant_type")) {
    storage.quantization = read_quantization(tensor, *type);
  }
  return storage;
}

}  // namespace

SplitManifest SplitManifest::load(const Path& path) {
  const JsonObject json = JsonObject::load(path);
  if (const int64_t version = json.count("format_version"); version > kFormatVersion) {
    json.reject("format_version", fmt::format("is {}, which needs a newer Shoal", version));
  }
  SplitManifest manifest = {json.required<std::string>("id"), read_division(json)};
  manifest.original = json.optional<std::string>("original");
  manifest.original_bytes = json.optional<std::string>("original_bytes");
  const auto tensors = json.required<JsonObject>("tensors");
  for (const std::string& name : tensors.keys()) {
    const auto tensor = tensors.required<JsonObject>(name);
    manifest.storage[name] = read_storage(tensor);
    if (tensor.has("shape")) manifest.shapes[name] = tensor.list<int64_t>("shape");
  }
  return manifest;
}

std::string SplitManifest::to_json() const {
  Json json = {{"id", id}};
  if (original_bytes) json["original_bytes"] = *original_bytes;
  if (original) json["original"] = *original;
  if (division.has_whole_segments) json["reproducible"] = true;
  if (division.deals_experts) json["expert_parallel"] = true;
  int version = division.deals_experts ? 3 : 1;
  for (const StageShard& stage : division.stages) {
    json["stages"].push_back({{"layers", stage.layers.size()}, {"weights", stage.weights}});
  }
  for (const auto& [name, stored] : storage) {
    Json& tensor = json["tensors"][name] = {{"dtype", name_of(stored.dtype)}};
    if (shapes.contains(name)) tensor["shape"] = shapes.at(name);
    const std::optional<Quantization>& quantization = stored.quantization;
    if (quantization && quantization->has_codebook()) {
      if (quantization->is_mxfp4) version = 3;
      tensor.update({{"quant_type", quantization->code_name()},
                     {"nested", quantization->nested},
                     {"block_size", quantization->block_size}});
    } else if (quantization) {
      version = std::max(version, 2);
      tensor.update({{"quant_type", name_of(quantization->codes)},
                     {"block_size", quantization->block_size},
                     {"scale_dtype", name_of(quantization->scale_dtype)},
                     {"zero_points", quantization->has_zero_points},
                     {"reordered", quantization->is_reordered}});
    }
  }
  json["format_version"] = version;
  return json.dump(1) + "\n";
}

std::map<std::string, std::string> SplitManifest::marks_of(int place) const {
  return {{"shoal_split", id}, {"rank", std::to_string(place)}};
}

}  // namespace shoal
