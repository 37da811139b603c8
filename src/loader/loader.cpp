#include "loader/loader.h"

namespace shoal {

Loader::Loader(const SliceSource& source, Device& device, std::function<void(TensorId)> on_read)
    : source_(source), device_(device), on_read_(std::move(on_read)) {}

std::shared_ptr<const Weight> Loader::matrix(const std::vector<TensorId>& ids) {
  std::shared_ptr<const Weight>& weight = matrices_[ids];
  if (weight == nullptr) {
    Matrix fused;
    for (const TensorId id : ids) {
      fused.append(source_.matrix(id));
      on_read_(id);
    }
    weight = device_.place(std::move(fused));
  }
  return weight;
}

Memory Loader::floats(const std::vector<TensorId>& ids, float offset) {
  std::vector<float> fused;
  for (const TensorId id : ids) {
    for (const float value : source_.floats(id)) fused.push_back(value + offset);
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
