#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "weights/formats/module_names.h"

namespace shoal {

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";

// A folder, or a model in the Hugging Face cache.
struct ModelName {
  std::string model;
  std::optional<std::string> revision;
};

// peft's settings of a LoRA adapter. Modules are named as in the adapter's file.
class AdapterConfig {
 public:
  // Throws for a setting that Shoal does not implement.
  explicit AdapterConfig(const Path& folder);

  const JsonObject& settings() const { return settings_; }
  // Throws unless it is at hand.
  ModelName base() const;
  int64_t rank_of(const std::string& module) const;
  // Of the product of its factors.
  float scale_of(const std::string& module) const;
  // The rows of an embedding that were trained on their own.
  std::vector<int32_t> trained_tokens_of(const std::string& module) const;

 private:
  // One key, such as `r`, with another that overrides it for some modules.
  struct Patterned {
    Patterned(const JsonObject& settings, std::string_view key, std::string_view pattern_key);
    double of(const std::string& module) const;

    double usual;
    std::vector<std::pair<NamePattern, double>> overrides;
  };

  Path folder_;
  JsonObject settings_;
  Patterned ranks_;
  Patterned alphas_;
};

}  // namespace shoal
