#include "models/registry.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/cogvlm/cogvlm.h"
#include "models/cogwam/cogwam.h"
#include "models/gemma3/gemma3.h"
#include "models/glm4_moe/glm4_moe.h"
#include "models/gpt_oss/gpt_oss.h"
#include "models/granite/granite.h"
#include "models/internvl/internvl.h"
#include "models/llama/llama.h"
#include "models/mistral3/mistral3.h"
#include "models/mixtral/mixtral.h"
#include "models/molmo/molmo.h"
#include "models/molmo2/molmo2.h"
#include "models/paddleocr_vl/paddleocr_vl.h"
#include "models/phi3/phi3.h"
#include "models/qwen2_vl/qwen2_vl.h"
#include "models/qwen3_5/qwen3_5.h"
#include "models/qwen3_5_moe/qwen3_5_moe.h"
#include "models/qwen3_vl/qwen3_vl.h"
#include "models/qwen_moe/qwen_moe.h"
#include "models/shared/config_keys.h"
#include "models/smolvlm/smolvlm.h"
#include "weights/hub.h"

namespace shoal {
namespace {

std::string model_type_of(const JsonObject& config) {
  for (const Family& family : families()) {
    if (family.recognizes != nullptr && family.recognizes(config)) {
      return std::string(family.model_types.front());
    }
  }
  return config.get<std::string>("model_type", "missing");
}

bool holds_tokenizer(const Path& folder) {
  return path_exists(folder / "tokenizer.json") || path_exists(folder / "tokenizer.model");
}

}  // namespace

std::span<const Family> families() {
  static const std::vector<Family> all = {
      cogvlm_family(),  cogwam_family(),      gemma3_family(),       glm4_moe_family(), gpt_oss_family(),
      granite_family(), internvl_family(),    llama_family(),        mistral3_family(), mixtral_family(),
      molmo_family(),   molmo2_family(),      paddleocr_vl_family(), phi3_family(),     qwen2_vl_family(),
      qwen3_5_family(), qwen3_5_moe_family(), qwen3_vl_family(),     qwen_moe_family(), smolvlm_family(),
  };
  return all;
}

std::vector<std::string> model_types() {
  std::vector<std::string> names;
  for (const Family& family : families()) {
    names.insert(names.end(), family.model_types.begin(), family.model_types.end());
  }
  std::ranges::sort(names);
  return names;
}

const FolderConventions& folder_conventions() {
  static const FolderConventions conventions = [] {
    FolderConventions all;
    for (const Family& family : families()) {
      if (family.config_file != kConfigFile) all.config_files.push_back(family.config_file);
      if (!family.tensor_list.empty()) all.tensor_lists.push_back(family.tensor_list);
    }
    return all;
  }();
  return conventions;
}

const Family& family_of(const JsonObject& config) {
  const std::string model_type = model_type_of(config);
  for (const Family& family : families()) {
    if (std::ranges::count(family.model_types, model_type) > 0) return family;
  }
  const std::vector<std::string> architectures = config.list<std::string>("architectures");
  fail("{}: unknown architecture{} (model_type is {}); the supported model types are {}", config.origin(),
       architectures.empty() ? "" : " " + architectures.front(), model_type, fmt::join(model_types(), ", "));
}

std::unique_ptr<Model> describe_model(const ModelSource& source) {
  const Family& family = family_of(source.config);
  refuse_general_settings(source.config);
  return family.describe(source);
}

std::string find_model_type(const EngineOptions& options) try {
  const ModelName base = AdapterSet({options.model, options.revision}, {}, {}).base();
  return model_type_of(load_config(resolve_model_folder(base.model, base.revision), folder_conventions()));
} catch (const InputError&) {
  return {};
}

// A dump of weights that needs a map of its names may come without any other file.
DescribedModel::DescribedModel(EngineOptions given, const std::optional<Path>& tensor_list, bool is_served)
    : options(std::move(given)),
      adapters({options.model, options.revision}, options.lora, options.lora_modules),
      checkpoint(adapters.base().model,
                 {adapters.base().revision, options.name_map ? options.tokenizer : std::nullopt,
                  folder_conventions()}),
      family(family_of(checkpoint.config())) {
  if (is_served && family.prepare_serving != nullptr) family.prepare_serving(options);
  if (tensor_list) checkpoint.use_list(*tensor_list);
  if (options.name_map) checkpoint.apply_name_map(*options.name_map);
  const auto describe = [&] {
    return describe_model({checkpoint.config(), checkpoint.config_folder(), options, &checkpoint});
  };
  model = describe();
  if (!checkpoint.split()) model->prepare(checkpoint);
  if (adapters.replace_tensors(checkpoint, model->description().tensors)) model = describe();
  adapters.bind(checkpoint, model->description().tensors);
  const std::string companion = model->text_companion();
  tokenizer_folder = companion.empty() ? checkpoint.config_folder() : model->companions().at(companion);
  // A fine-tune may have added tokens, or a chat template.
  if (const Adapter* adapter = adapters.usual(); adapter != nullptr && holds_tokenizer(adapter->folder())) {
    tokenizer_folder = adapter->folder();
  }
  if (options.tokenizer) tokenizer_folder = resolve_model_folder(*options.tokenizer);
}

}  // namespace shoal
