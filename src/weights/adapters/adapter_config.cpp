#include "weights/adapters/adapter_config.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "weights/hub.h"

namespace shoal {
namespace {

constexpr std::string_view kMergeFix = "merge it into its base with peft's merge_and_unload";

bool is_set(const Json& value) { return !value.empty() && value != false; }

// peft names a variant's switch use_*, and its settings *_config, so those of later versions are refused too.
bool changes_arithmetic(const std::string& key) {
  static const std::set<std::string> others = {"alora_invocation_tokens", "layer_replication", "lora_bias",
                                               "target_parameters"};
  // The first is implemented, and the others concern training alone.
  static const std::set<std::string> harmless = {"use_rslora",      "astra_config",   "corda_config",
                                                 "eva_config",      "loftq_config",   "lora_ga_config",
                                                 "megatron_config", "runtime_config", "velora_config"};
  return others.contains(key) ||
         ((key.starts_with("use_") || key.ends_with("_config")) && !harmless.contains(key));
}

JsonObject load_plain_lora(const Path& folder) {
  static const std::map<std::string, std::string_view> variants = {
      {"alora_invocation_tokens", "activated LoRA"},
      {"use_bdlora", "BD-LoRA"},
      {"use_dora", "DoRA"},
      {"use_qalora", "QA-LoRA"}};
  if (!path_exists(folder / kAdapterConfigFile)) {
    fail("{}: no {}, so this is not an adapter as peft saves it", folder.string(), kAdapterConfigFile);
  }
  JsonObject settings = JsonObject::load(folder / kAdapterConfigFile);
  if (const auto type = settings.get<std::string>("peft_type", "LORA"); type != "LORA") {
    settings.reject("peft_type",
                    fmt::format("is {}, but only LORA adapters are supported; {}", type, kMergeFix));
  }
  for (const auto& [key, value] : settings.json().items()) {
    if (!is_set(value) || !changes_arithmetic(key)) continue;
    settings.reject(key, fmt::format("is set, and {} is not supported; {}",
                                     variants.contains(key) ? variants.at(key) : "that", kMergeFix));
  }
  if (settings.is_text("init_lora_weights")) {
    static const std::set<std::string> keeping_the_base = {"eva", "gaussian", "mica", "nora", "orthogonal"};
    if (const auto start = settings.required<std::string>("init_lora_weights");
        !keeping_the_base.contains(start)) {
      settings.reject(
          "init_lora_weights",
          fmt::format("is {}, which changes the base's weights and is not supported; save the adapter with "
                      "path_initial_model_for_weight_conversion, or {}",
                      start, kMergeFix));
    }
  }
  return settings;
}

}  // namespace

AdapterConfig::Patterned::Patterned(const JsonObject& settings, std::string_view key,
                                    std::string_view pattern_key)
    : usual(settings.get<double>(key, 8)) {
  const JsonObject patterns = settings.object(pattern_key);
  for (const std::string& pattern : patterns.keys()) {
    overrides.emplace_back(NamePattern(R"((.*\.)?()" + pattern + ")$", settings, pattern_key),
                           patterns.required<double>(pattern));
  }
}

double AdapterConfig::Patterned::of(const std::string& module) const {
  const auto found =
      std::ranges::find_if(overrides, [&](const auto& entry) { return entry.first.matches(module); });
  return found == overrides.end() ? usual : found->second;
}

AdapterConfig::AdapterConfig(const Path& folder)
    : folder_(folder),
      settings_(load_plain_lora(folder)),
      ranks_(settings_, "r", "rank_pattern"),
      alphas_(settings_, "lora_alpha", "alpha_pattern") {}

ModelName AdapterConfig::base() const {
  constexpr std::string_view kKey = "base_model_name_or_path";
  const std::string fix =
      fmt::format("give it with --model, and the adapter with --lora {}", folder_.string());
  const auto name = settings_.get<std::string>(kKey, "");
  if (name.empty()) settings_.reject(kKey, "names no base model; " + fix);
  if (path_exists(name)) return {name};
  // A relative path was typed where the training ran, which is often where the adapter lies.
  for (const Path& start : {folder_, folder_ / ".."}) {
    if (path_exists(start / name / "config.json")) return {start / name};
  }
  ModelName cached = {name, settings_.optional<std::string>("revision")};
  try {
    resolve_model_folder(cached.model, cached.revision);
  } catch (const InputError& error) {
    settings_.reject(kKey, fmt::format("is {}; or {}", error.what(), fix));
  }
  return cached;
}

int64_t AdapterConfig::rank_of(const std::string& module) const { return std::llround(ranks_.of(module)); }

float AdapterConfig::scale_of(const std::string& module) const {
  const double rank = ranks_.of(module);
  return static_cast<float>(alphas_.of(module) /
                            (settings_.get("use_rslora", false) ? std::sqrt(rank) : rank));
}

std::vector<int32_t> AdapterConfig::trained_tokens_of(const std::string& module) const {
  constexpr std::string_view kKey = "trainable_token_indices";
  if (!settings_.has(kKey) || !settings_.json().at(kKey).is_object()) return settings_.token_ids(kKey);
  const JsonObject by_module = settings_.object(kKey);
  for (const std::string& ending : by_module.keys()) {
    if (module.ends_with(ending)) return by_module.token_ids(ending);
  }
  return {};
}

}  // namespace shoal
