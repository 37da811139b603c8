#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "models/interface/family.h"
#include "weights/adapters/adapter_set.h"

namespace shoal {

std::span<const Family> families();
// Those of all families, in alphabetical order.
std::vector<std::string> model_types();
// What the families' folders may hold beside the usual files.
const FolderConventions& folder_conventions();

// These two throw for an architecture that no family has.
const Family& family_of(const JsonObject& config);
std::unique_ptr<Model> describe_model(const ModelSource& source);

// Empty if the model cannot be opened, which opening it for real will explain.
std::string find_model_type(const EngineOptions& options);

// The checkpoint that `options` name, with its model. They may yet disagree.
struct DescribedModel {
  // `tensor_list` stands in for the weights. A model that `is_served` gets its family's defaults for that.
  explicit DescribedModel(EngineOptions given, const std::optional<Path>& tensor_list = std::nullopt,
                          bool is_served = false);

  EngineOptions options;
  AdapterSet adapters;
  Checkpoint checkpoint;  // of the base, if there are adapters
  const Family& family;
  std::unique_ptr<const Model> model;
  Path tokenizer_folder;
};

}  // namespace shoal
