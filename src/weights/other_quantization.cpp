#include "weights/other_quantization.h"

#include <nlohmann/json.hpp>

#include <array>

#include "base/error.h"

namespace shoal {
namespace {

constexpr std::string_view kQuantizationFix =
    "use a bitsandbytes 4-bit checkpoint, or a 16-bit one with --quantize nf4";

// Parts of tensors' names that show weights which need more than Shoal would read.
constexpr std::string_view kLoraMark = ".lora_";
constexpr auto kForeignTensors = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".qweight.", "is in the format of GPTQ or AWQ, which are not supported"},
    {".weight_packed.", "is in the format of compressed-tensors, which is not supported"},
    {".weight_scale.", "scales FP8 or integer weights, which are not supported"},
    {".weight_scale_inv.", "scales FP8 weights, which are not supported"},
    {".scales.", "scales weights of MLX, GPTQ or AWQ, which are not supported"},
    {kLoraMark, "belongs to an adapter, which is not supported"},
});

void refuse_other_method(const JsonObject& config, std::string_view key) {
  if (!config.has(key) || !config.json().at(key).is_object() || config.json().at(key).empty()) return;
  const JsonObject settings = config.object(key);
  for (const char* flag : {"load_in_8bit", "_load_in_8bit"}) {
    if (!settings.get(flag, false)) continue;
    settings.reject(flag, fmt::format("is set, and LLM.int8 is not supported; {}", kQuantizationFix));
  }
  for (const char* name : {"quant_method", "quant_algo"}) {
    const std::optional<std::string> method = settings.optional<std::string>(name);
    if (method == "bitsandbytes") return;
    if (method) {
      settings.reject(name, fmt::format("is {}, which is not supported; {}", *method, kQuantizationFix));
    }
  }
  // Early bitsandbytes checkpoints name no method.
  if (settings.has("load_in_4bit") || settings.has("_load_in_4bit")) return;
  config.reject(key,
                fmt::format("names no quant_method, as in MLX's checkpoints, which are not supported; {}",
                            kQuantizationFix));
}

}  // namespace

void refuse_other_quantization(const JsonObject& config) {
  for (const JsonObject& holder : {config, config.object("text_config")}) {
    refuse_other_method(holder, "quantization_config");
    refuse_other_method(holder, "compression_config");  // compressed-tensors' earlier key
    refuse_other_method(holder, "quantization");        // MLX's
  }
}

void refuse_other_quantization(const Checkpoint& checkpoint) {
  refuse_other_quantization(checkpoint.config());
  const JsonObject model_optimizer =
      JsonObject::load_if_present(checkpoint.config_folder() / "hf_quant_config.json").object("quantization");
  if (const auto algorithm = model_optimizer.optional<std::string>("quant_algo")) {
    model_optimizer.reject("quant_algo", fmt::format("is ModelOpt's {}, which is not supported; {}",
                                                     *algorithm, kQuantizationFix));
  }
  for (const auto& [tensor, file] : checkpoint.tensor_files()) {
    for (const auto& [mark, problem] : kForeignTensors) {
      if (!(tensor + ".").ends_with(mark) && (mark != kLoraMark || tensor.find(mark) == std::string::npos)) {
        continue;
      }
      fail("{}: {} {}; {}", (checkpoint.folder() / file).string(), tensor, problem,
           mark == kLoraMark ? "merge it with peft's merge_and_unload" : kQuantizationFix);
    }
  }
  // Beside a list of ordinary tensors, these two are only left over.
  for (const char* name : {"quantize_config.json", "quant_config.json"}) {
    const Path file = checkpoint.config_folder() / name;
    if (!checkpoint.tensor_files().empty() || checkpoint.split() || !path_exists(file)) continue;
    fail("{}: marks GPTQ or AWQ weights, which are not supported; {}", file.string(), kQuantizationFix);
  }
}

}  // namespace shoal
