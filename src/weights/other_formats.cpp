#include "weights/other_formats.h"

#include <nlohmann/json.hpp>

#include <array>
#include <set>

#include "base/error.h"

namespace shoal {
namespace {

constexpr std::string_view kQuantizationFix =
    "use a bitsandbytes 4-bit checkpoint, or a 16-bit one with --quantize nf4";

[[noreturn]] void fail_as_gguf(std::string_view file) {
  fail("{}: GGUF is not supported; use the model's original safetensors, with --quantize nf4 for 4 bits",
       file);
}

[[noreturn]] void fail_as_pickle(std::string_view file) {
  fail(
      "{}: pickle weights are not supported, as loading them can run code; download the model's safetensors, "
      "or write them with transformers' save_pretrained",
      file);
}

// Not every .bin or .pt is weights: a training run leaves its arguments and its optimizer's state.
bool is_named_like_pickled_weights(const Path& file) {
  const std::set<Path> extensions = {".bin", ".ckpt", ".pdparams", ".pkl", ".pt", ".pth"};
  const std::string name = file.filename();
  return extensions.contains(file.extension()) && !name.starts_with("training_args") &&
         !name.starts_with("optimizer") && !name.starts_with("scheduler") && !name.starts_with("rng_state");
}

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

void refuse_other_format(const File& file) {
  const std::string start = file.text_at(0, 64);
  refuse_lfs_pointer(start, file.name());
  if (start.starts_with("GGUF")) fail_as_gguf(file.name());
  // torch.save writes a zip archive, and once wrote a bare pickle of protocol 2.
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\x02\x8A\x0A")) fail_as_pickle(file.name());
}

void refuse_other_weight_files(const Path& folder) {
  std::error_code absent;
  const std::set<Path> files(std::filesystem::directory_iterator(folder, absent), {});
  for (const Path& file : files) {
    if (file.extension() == ".gguf") fail_as_gguf(file.string());
    if (is_named_like_pickled_weights(file)) fail_as_pickle(file.string());
  }
}

void refuse_adapter(const Path& folder) {
  for (const char* name : {"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"}) {
    if (!path_exists(folder / name)) continue;
    fail(
        "{}: adapters such as LoRA are not supported; merge it into its base with peft's merge_and_unload, "
        "or move the adapter's files out of the folder to run the base alone",
        (folder / name).string());
  }
}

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
