#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weights/adapters/adapter.h"
#include "weights/storage.h"

namespace shoal {

// A run's adapters, and their base. An adapter's id is its place among them.
class AdapterSet {
 public:
  // `given` is --model, which may be an adapter, hold one beside its weights, or neither. The other two are
  // --lora and --lora-modules.
  AdapterSet(const ModelName& given, const std::optional<std::string>& for_all,
             const std::vector<std::string>& named);

  const ModelName& base() const { return base_; }
  std::span<const Adapter> all() const { return adapters_; }
  // What a request takes that names none. Null if that is the base alone.
  const Adapter* usual() const {
    return !adapters_.empty() && adapters_.front().name().empty() ? adapters_.data() : nullptr;
  }
  // Of the adapter that a request names, or else of the usual one; kNoAdapter for the base. Throws a BadKey.
  int32_t id_of(const std::optional<std::string>& name) const;
  bool has(const std::string& name) const;

  // Lets a single adapter replace tensors of the base. Returns whether it has, which outdates the table.
  bool replace_tensors(Checkpoint& base, const TensorTable& table);
  void bind(const Checkpoint& base, const TensorTable& table);
  // Notes each tensor's ranks. Factors are held as `dtype`.
  void add_to(std::vector<Storage>& storage, DType dtype) const;

 private:
  bool is_single() const { return adapters_.size() == 1 && usual() != nullptr; }

  ModelName base_;
  std::vector<Adapter> adapters_;
};

}  // namespace shoal
