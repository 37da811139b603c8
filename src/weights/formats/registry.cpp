#include "weights/formats/registry.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "text/strings.h"
#include "weights/formats/bitsandbytes.h"
#include "weights/formats/makers.h"
#include "weights/formats/module_names.h"

namespace shoal {
namespace {

using Format = std::shared_ptr<const WeightFormat>;

constexpr std::string_view kQuantizationFix =
    "use a checkpoint in AWQ, GPTQ, compressed-tensors, FP8, MXFP4 or 4-bit bitsandbytes, or a 16-bit one "
    "with "
    "--quantize nf4";

// By quant_method.
const std::map<std::string, Format (*)(const JsonObject&)>& format_makers() {
  static const std::map<std::string, Format (*)(const JsonObject&)> makers = {
      {"awq", make_awq},
      {"bitsandbytes", [](const JsonObject& /*settings*/) { return make_bitsandbytes(); }},
      {"compressed-tensors", make_compressed_tensors},
      {"fbgemm_fp8", make_fp8},
      {"fp8", make_fp8},
      {"gptq", make_gptq},
      {"modelopt", make_modelopt},
      {"mxfp4", make_mxfp4}};
  return makers;
}

// Null if the key holds no settings.
Format format_under(const JsonObject& config, std::string_view key, const Path& folder) {
  if (!config.has(key) || !config.json().at(key).is_object() || config.json().at(key).empty()) return nullptr;
  const JsonObject settings = config.object(key);
  for (const char* flag : {"load_in_8bit", "_load_in_8bit"}) {
    if (!settings.get(flag, false)) continue;
    settings.reject(flag, fmt::format("is set, and LLM.int8 is not supported; {}", kQuantizationFix));
  }
  if (const auto method = settings.optional<std::string>("quant_method")) {
    const auto maker = format_makers().find(lower_case(*method));
    if (maker == format_makers().end()) {
      settings.reject("quant_method",
                      fmt::format("is {}, which is not supported; {}", *method, kQuantizationFix));
    }
    // Only its own file may tell how GPTQ's zero points are stored.
    return maker->second(maker->first == "gptq"
                             ? settings.over(JsonObject::load_if_present(folder / "quantize_config.json"))
                             : settings);
  }
  // ModelOpt, and early bitsandbytes, name no method.
  if (settings.has("quant_algo")) return make_modelopt(settings);
  if (settings.has("load_in_4bit") || settings.has("_load_in_4bit")) return make_bitsandbytes();
  config.reject(key,
                fmt::format("names no quant_method, as in MLX's checkpoints, which are not supported; {}",
                            kQuantizationFix));
}

Format format_in_side_files(const Path& folder, bool is_beside_plain_weights) {
  const JsonObject modelopt =
      JsonObject::load_if_present(folder / "hf_quant_config.json").object("quantization");
  if (modelopt.has("quant_algo")) return make_modelopt(modelopt);
  // The other two are then only left over.
  if (is_beside_plain_weights) return nullptr;
  if (const Path file = folder / "quantize_config.json"; path_exists(file)) {
    const JsonObject settings = JsonObject::load(file);
    return settings.get<std::string>("quant_method", "") == "awq" ? make_awq(settings) : make_gptq(settings);
  }
  const Path file = folder / "quant_config.json";
  return path_exists(file) ? make_awq(JsonObject::load(file)) : nullptr;
}

}  // namespace

Format weight_format_of(const JsonObject& config, const Path& folder, bool is_beside_plain_weights) {
  for (const JsonObject& holder : {config, config.object(text_config_key(config))}) {
    // The second is compressed-tensors' earlier key, and the third is MLX's.
    for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
      if (Format format = format_under(holder, key, folder)) return format;
    }
  }
  const Format format = format_in_side_files(folder, is_beside_plain_weights);
  return format != nullptr ? format : make_bitsandbytes();
}

Format weight_format_of(const Checkpoint& checkpoint) {
  const auto& tensors = checkpoint.tensor_files();
  const auto is_packed = [](const auto& entry) { return entry.first.ends_with(".qweight"); };
  return weight_format_of(
      checkpoint.config(), checkpoint.config_folder(),
      checkpoint.split() || (!tensors.empty() && std::ranges::none_of(tensors, is_packed)));
}

bool lists_in_any_format(const Checkpoint& checkpoint, const std::string& tensor) {
  return checkpoint.lists(tensor) ||
         (tensor.ends_with(".weight") &&
          (checkpoint.lists(tensor + "_packed") || checkpoint.lists(module_of(tensor) + ".qweight")));
}

void refuse_foreign_tensor(const Checkpoint& checkpoint, const std::string& name) {
  static const std::map<std::string, std::string_view> purposes = {
      {"pre_quant_scale", "smooths the inputs of quantized weights"},
      {"qweight", "is in the format of GPTQ or AWQ"},
      {"scales", "scales weights of MLX, GPTQ or AWQ"},
      {"weight_global_scale", "scales NVFP4 weights"},
      {"weight_packed", "is in the format of compressed-tensors"},
      {"weight_scale", "scales FP8 or integer weights"},
      {"weight_scale_2", "scales NVFP4 weights"},
      {"weight_scale_inv", "scales FP8 weights"}};
  const std::string file = checkpoint.folder() / checkpoint.tensor_files().at(name);
  if (name.find(".lora_") != std::string::npos) {
    fail(
        "{}: {} belongs to an adapter; save that on its own with peft's save_pretrained, or merge it with "
        "merge_and_unload",
        file, name);
  }
  if (const auto purpose = purposes.find(name.substr(name.rfind('.') + 1)); purpose != purposes.end()) {
    fail("{}: {} {}, but the configuration names no such quantization that Shoal reads; {}", file, name,
         purpose->second, kQuantizationFix);
  }
}

}  // namespace shoal
