#include "loader/loader.h"

#include "loader/slicing.h"

namespace shoal {

Loader::Loader(const Checkpoint& checkpoint, const TensorTable& table, std::span<const Storage> storage,
               Shard shard, Device& device, int threads, std::function<void(TensorId)> on_read)
    : checkpoint_(checkpoint),
      table_(table),
      storage_(storage),
      shard_(shard),
      device_(device),
      threads_(threads),
      on_read_(std::move(on_read)) {}

std::shared_ptr<const Weight> Loader::matrix(const std::vector<TensorId>& ids) {
  std::shared_ptr<const Weight>& weight = matrices_[ids];
  if (weight == nullptr) {
    Matrix fused;
    for (const TensorId id : ids) {
      fused.append(read_matrix(checkpoint_, spec(id), storage_[id], slice_of(spec(id), shard_), threads_));
      on_read_(id);
    }
    weight = device_.place(std::move(fused));
  }
  return weight;
}

Memory Loader::floats(const std::vector<TensorId>& ids, float offset) {
  std::vector<float> fused;
  for (const TensorId id : ids) {
    for (const float value : read_floats(checkpoint_, spec(id), slice_of(spec(id), shard_))) {
      fused.push_back(value + offset);
    }
    on_read_(id);
  }
  return upload(fused);
}

Memory Loader::upload(std::span<const float> values) {
  Memory memory = device_.allocate(static_cast<int64_t>(values.size_bytes()));
  device_.upload(std::as_bytes(values), memory.data());
  return memory;
}

}  // namespace shoal
