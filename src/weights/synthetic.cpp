#include "weights/synthetic.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>

#include "base/random.h"
#include "weights/formats/format.h"
#include "weights/random_tensors.h"

namespace shoal {
namespace {

Uniform distribution_of(const TensorSpec& tensor, bool has_experts) {
  // A token must outweigh its context, or routers would send all to the same few experts.
  if (has_experts && tensor.role == TensorRole::embedding && tensor.site.kind == Site::input) return {0, 4};
  if (tensor.role == TensorRole::norm_weight) return {1, 0.1F};
  if (tensor.role == TensorRole::floats) return {0, 0.1F};
  // A variance of 1 / inputs.
  return {0, std::numbers::sqrt3_v<float> / std::sqrt(static_cast<float>(tensor.columns.size))};
}

}  // namespace

std::vector<TensorGroup> random_tensors(const Checkpoint& checkpoint, const TensorTable& table,
                                        const std::vector<Storage>& storage, uint64_t seed) {
  const bool has_experts =
      std::ranges::any_of(table, [](const TensorSpec& it) { return it.site.is_in_expert(); });
  std::vector<TensorGroup> tensors;
  for (size_t id = 0; id < table.size(); ++id) {
    const TensorSpec& tensor = table[id];
    const uint64_t key = random_bits(seed, id);
    const Uniform uniform = distribution_of(tensor, has_experts);
    if (const WeightFormat* format = storage[id].format.get()) {
      std::ranges::move(format->random_parts(checkpoint, tensor, storage[id], uniform.spread, key),
                        std::back_inserter(tensors));
    } else {
      tensors.push_back(random_floats(tensor.name, storage[id].dtype, tensor.shape, uniform, key));
    }
  }
  return tensors;
}

}  // namespace shoal
