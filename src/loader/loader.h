#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "core/storage.h"
#include "core/tensor_table.h"
#include "device/device.h"

namespace shoal {

// Puts one rank's slices of the table's tensors on its device. Several ids are fused, in their order, along
// the first axis. What it returns outlives it and the checkpoint.
class Loader {
 public:
  // `on_read` is told of each tensor that has been read.
  Loader(const Checkpoint& checkpoint, const TensorTable& table, std::span<const Storage> storage,
         Shard shard, Device& device, int threads, std::function<void(TensorId)> on_read);

  const Shard& shard() const { return shard_; }
  const TensorSpec& spec(TensorId id) const { return table_.at(id); }

  // Asking again gives the same weight, so a head tied to the embedding costs nothing.
  std::shared_ptr<const Weight> matrix(const std::vector<TensorId>& ids);
  // As float32, with `offset` added.
  Memory floats(const std::vector<TensorId>& ids, float offset = 0);
  // For values computed from the configuration.
  Memory upload(std::span<const float> values);

 private:
  const Checkpoint& checkpoint_;
  const TensorTable& table_;
  std::span<const Storage> storage_;
  Shard shard_;
  Device& device_;
  int threads_;
  std::function<void(TensorId)> on_read_;
  std::map<std::vector<TensorId>, std::shared_ptr<const Weight>> matrices_;
};

}  // namespace shoal
