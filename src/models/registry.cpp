#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "engine/model.h"
#include "models/cogvlm/cogvlm.h"
#include "models/cogwam/cogwam.h"
#include "models/gemma3/gemma3.h"
#include "models/llama/llama.h"
#include "models/molmo/molmo.h"
#include "models/paddleocr_vl/paddleocr_vl.h"
#include "models/qwen3_5/qwen3_5.h"
#include "models/shared/config_keys.h"

namespace shoal {
namespace {

struct Family {
  std::string_view model_type;
  std::unique_ptr<Model> (*describe)(const ModelSource&);
};

constexpr std::array kFamilies = {
    Family{"cogvlm", describe_cogvlm},      Family{"cogwam", describe_cogwam},
    Family{"gemma3_text", describe_gemma3}, Family{"llama", describe_llama},
    Family{"ministral", describe_llama},    Family{"mistral", describe_llama},
    Family{"molmo", describe_molmo},        Family{"paddleocr_vl", describe_paddleocr_vl},
    Family{"qwen2", describe_llama},        Family{"qwen3", describe_llama},
    Family{"qwen3_5", describe_qwen3_5},    Family{"qwen3_5_text", describe_qwen3_5},
};

}  // namespace

std::vector<std::string> family_names() {
  std::vector<std::string> names(kFamilies.size());
  std::ranges::transform(kFamilies, names.begin(), &Family::model_type);
  return names;
}

std::string family_of(const JsonObject& config) {
  if (config.list<std::string>("architectures") == std::vector<std::string>{"CogVLMForCausalLM"}) {
    return "cogvlm";
  }
  if (config.has("model_type")) return config.required<std::string>("model_type");
  return config.object("framework").get<std::string>("name", "") == "CogWAM" ? "cogwam" : "missing";
}

std::unique_ptr<Model> describe_model(const ModelSource& source) {
  const std::string model_type = family_of(source.config);
  for (const Family& family : kFamilies) {
    if (family.model_type != model_type) continue;
    refuse_general_settings(source.config);
    return family.describe(source);
  }
  if (source.config.origin().ends_with(kPolicyConfigFile)) {
    source.config.object("framework").reject("name", "must be CogWAM");
  }
  const std::vector<std::string> architectures = source.config.list<std::string>("architectures");
  fail("{}: unknown architecture{} (model_type is {}); the supported model types are {}",
       source.config.origin(), architectures.empty() ? "" : " " + architectures.front(), model_type,
       fmt::join(family_names(), ", "));
}

}  // namespace shoal
