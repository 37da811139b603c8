#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/option.h"
#include "models/interface/model.h"

namespace shoal {

// All that the rest of Shoal knows of a family before it has read a checkpoint.
struct Family {
  std::vector<std::string_view> model_types;  // as config.json spells them
  std::unique_ptr<Model> (*describe)(const ModelSource&) = nullptr;

  // The rest is optional.

  // Whether a configuration is the family's although its model_type does not say so.
  bool (*recognizes)(const JsonObject& config) = nullptr;
  std::string_view config_file = kConfigFile;
  std::string_view tensor_list;                  // a file that names the tensors where the weights are absent
  std::vector<std::string_view> other_settings;  // files besides the configurations that results depend on

  OptionTable<EngineOptions> engine_options;
  OptionTable<GenerationOptions> generation_options;
  // Changes the defaults of `shoal serve` to suit the family's usual clients.
  void (*prepare_serving)(EngineOptions&) = nullptr;

  // All files that configure the model.
  std::vector<std::string_view> settings_files() const {
    std::vector<std::string_view> names = {kConfigFile, config_file, "preprocessor_config.json",
                                           "processor_config.json"};
    names.insert(names.end(), other_settings.begin(), other_settings.end());
    return names;
  }
};

}  // namespace shoal
