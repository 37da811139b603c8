#include <array>

#include "core/error.h"
#include "models/gemma3/gemma3.h"
#include "models/llama/llama.h"
#include "models/model.h"
#include "models/molmo/molmo.h"

namespace shoal {
namespace {

struct Family {
  std::string_view model_type;
  std::unique_ptr<Model> (*describe)(const ModelSource&);
};

constexpr std::array kFamilies = {
    Family{"gemma3_text", describe_gemma3}, Family{"llama", describe_llama},
    Family{"mistral", describe_llama},      Family{"molmo", describe_molmo},
    Family{"qwen2", describe_llama},        Family{"qwen3", describe_llama},
};

}  // namespace

std::unique_ptr<Model> describe_model(const ModelSource& source) {
  const auto model_type = source.config.get<std::string>("model_type", "missing");
  std::string supported;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return family.describe(source);
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", family.model_type);
  }
  const std::vector<std::string> architectures = source.config.list<std::string>("architectures");
  fail("{}: unknown architecture{} (model_type is {}); the supported model types are {}",
       source.config.origin(), architectures.empty() ? "" : " " + architectures.front(), model_type,
       supported);
}

}  // namespace shoal
