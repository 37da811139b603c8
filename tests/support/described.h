#pragma once

#include "models/interface/dry_run.h"
#include "models/registry.h"
#include "support/files.h"
#include "weights/inventory.h"

namespace shoal::testing {

// A model folder under tests/data, as `plan` and `inspect` see it.
struct Described : DescribedModel {
  explicit Described(std::string_view folder, std::optional<int64_t> max_crops = std::nullopt)
      : DescribedModel({.model = test_data(folder), .max_crops = max_crops}),
        inventory(take_inventory(checkpoint, model->description().tensors)) {}

  Inventory inventory;
  DryRun dry_run = dry_run_of(*model, inventory.storage);
};

}  // namespace shoal::testing
