#pragma once

#include "checkpoint/inventory.h"
#include "models/model.h"
#include "support/files.h"

namespace shoal::testing {

// A model folder under tests/data, as `plan` and `inspect` see it.
struct Described {
  explicit Described(std::string_view folder, std::optional<int64_t> max_crops = std::nullopt)
      : checkpoint(test_data(folder)),
        model(describe_model({checkpoint.config(), checkpoint.folder(), max_crops})),
        inventory(take_inventory(checkpoint, model->description().tensors)) {}

  Checkpoint checkpoint;
  std::unique_ptr<Model> model;
  Inventory inventory;
};

}  // namespace shoal::testing
