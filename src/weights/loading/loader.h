#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "device/device.h"
#include "weights/loading/adapter_loading.h"
#include "weights/loading/source.h"

namespace shoal {

// Throws unless the rank's files can be read. `place` picks the file of a pre-split checkpoint, and `threads`
// quantize. The checkpoint, the table and the storage must outlive the result.
std::unique_ptr<SliceSource> open_slices(const Checkpoint& checkpoint, const RankShard& share, int place,
                                         int threads);

// Puts one rank's slices of the table's tensors on its device. Several ids are fused, in their order, along
// the first axis. What it returns outlives it and the source.
class Loader {
 public:
  using OnPlace = std::function<void(const Matrix&, const Weight&)>;

  // `on_read` is told of each tensor that has been read, and `on_place` of each matrix that the device has
  // taken.
  Loader(const SliceSource& source, Device& device, std::function<void(TensorId)> on_read,
         OnPlace on_place = nullptr);

  const Shard& shard() const { return source_.share().shard; }
  Shard shard_of(TensorId id) const { return shoal::shard_of(spec(id), shard()); }
  const TensorSpec& spec(TensorId id) const { return source_.share().table.at(id); }
  const Storage& storage(TensorId id) const { return source_.share().storage[id]; }

  // Asking again gives the same weight, so a head tied to the embedding costs nothing. A table of floats
  // counts as [inputs, outputs].
  std::shared_ptr<const Weight> matrix(const std::vector<TensorId>& ids);
  // The input that each column of the slice multiplies; empty if that is its own.
  std::vector<int32_t> input_order(TensorId id) const;
  std::optional<LoraWeights> lora(const std::vector<TensorId>& ids) {
    return load_lora(source_.share(), ids, device_);
  }
  // The one that work takes which belongs to no request.
  int32_t usual_adapter() const;
  // As float32, with `offset` added, and then times `scale`.
  Memory floats(TensorId id, float offset = 0, float scale = 1);
  // On the host.
  std::vector<float> read_floats(TensorId id);
  template <typename T>
  Memory upload(const std::vector<T>& values) {
    Memory memory = allocate(std::ssize(values) * int64_t{sizeof(T)});
    device_.upload(std::as_bytes(std::span(values)), memory.data());
    return memory;
  }
  std::unique_ptr<const ExpertStack> stack(std::vector<ExpertMatrix> matrices) {
    return device_.stack(std::move(matrices));
  }
  Memory allocate(int64_t bytes) { return device_.allocate(bytes); }
  const Device& device() const { return device_; }

 private:
  const SliceSource& source_;
  Device& device_;
  std::function<void(TensorId)> on_read_;
  OnPlace on_place_;
  std::map<std::vector<TensorId>, std::shared_ptr<const Weight>> matrices_;
};

}  // namespace shoal
