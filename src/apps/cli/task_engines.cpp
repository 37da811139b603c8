#include "apps/cli/task_engines.h"

#include <algorithm>

#include "base/error.h"
#include "engine/options.h"
#include "models/interface/dry_run.h"

namespace shoal::cli {
namespace {

std::string frontend_settings_of(const EngineOptions& options) {
  return image_settings_of(options) + options.chat_template.value_or("");
}

}  // namespace

EngineOptions shared_engine(const std::map<std::string, EngineOptions>& by_task) {
  const auto& [first_name, first] = *by_task.begin();
  std::map<std::string, const EngineOptions*> variants;
  for (const auto& [name, options] : by_task) {
    for (const Option<EngineOptions>& option : engine_options()) {
      if (option.has(kProcessorKwarg) || option.name == "chat_template" ||
          option.text_in(options) == option.text_in(first)) {
        continue;
      }
      fail("the tasks {} and {} differ in --{}, but share one loaded model; set it for all of them",
           first_name, name, with_dashes(option.name));
    }
    variants.emplace(image_settings_of(options), &options);
  }
  if (variants.size() == 1) return first;
  std::map<std::pair<int64_t, int64_t>, const EngineOptions*> by_capacity;
  for (const auto& [settings, options] : variants) {
    const OpenedModel opened(*options);
    by_capacity.emplace(image_capacity_of(*opened.model, opened.storage), options);
  }
  return *by_capacity.rbegin()->second;
}

const Frontend& TaskFrontends::of(const EngineOptions& options) {
  const std::string settings = frontend_settings_of(options);
  if (settings == frontend_settings_of(session_.options())) return session_.frontend();
  Variant& variant = variants_[settings];
  if (variant.frontend == nullptr) {
    variant.model = std::make_unique<const DescribedModel>(options);
    variant.frontend = session_.make_frontend(*variant.model);
  }
  return *variant.frontend;
}

}  // namespace shoal::cli
