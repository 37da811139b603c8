#include "weights/stacked_experts.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace shoal {
namespace {

// What follows a module's name, for what follows the stack's.
std::string own_ending(const std::string& suffix) {
  const bool is_of_weight = suffix.empty() || suffix.starts_with("_scale") || suffix == "_blocks";
  return is_of_weight ? ".weight" + suffix : "." + suffix.substr(1);
}

Shape turned_if(bool is_transposed, Shape shape) {
  if (is_transposed) std::swap(shape[1], shape[2]);
  return shape;
}

void check_matrices(const StoredTensor& stored, const StackedExperts& stack, bool is_transposed) {
  const Shape implied = turned_if(is_transposed, stack.shape);
  if (stored.header.shape != implied) {
    fail("{} has the shape {}, but config.json implies {}", stored.place(), describe(stored.header.shape),
         describe(implied));
  }
  if (stack.is_transposed && !stored.header.float_dtype()) {
    fail("{} is {}, but experts that are stored so must be F32, F16 or BF16", stored.place(),
         stored.header.dtype);
  }
}

// Each module must get whole rows, and so whole blocks of the outputs that share a scale.
void check_companion(const StoredTensor& stored, const StackedExperts& stack, bool is_transposed) {
  const Shape shape = turned_if(is_transposed, stored.header.shape);
  if (shape.empty() || shape.front() != stack.shape.front()) {
    fail("{} has the shape {}, but config.json implies {} experts", stored.place(), describe(shape),
         stack.shape.front());
  }
  const int64_t rows = shape.size() > 1 ? shape[1] : 1;
  const int64_t outputs = stack.shape[1];
  const int64_t parts = std::ssize(stack.modules);
  if (parts == 1 || rows == 1) return;
  if (rows == 0 || rows % parts != 0 || outputs % rows != 0 ||
      !std::has_single_bit<uint64_t>(outputs / rows)) {
    fail("{} has the shape {}, which does not divide between {} matrices of {} outputs", stored.place(),
         describe(shape), parts, outputs / parts);
  }
}

}  // namespace

void unstack(Checkpoint& checkpoint, const StackedExperts& stack) {
  std::vector<std::string> suffixes;
  const auto& files = checkpoint.tensor_files();
  for (auto entry = files.lower_bound(stack.name);
       entry != files.end() && entry->first.starts_with(stack.name); ++entry) {
    std::string suffix = entry->first.substr(stack.name.size());
    if (suffix.empty() || suffix.starts_with('_')) suffixes.push_back(std::move(suffix));
  }
  const int64_t count = std::ssize(stack.modules);
  const bool is_all_transposed =
      stack.may_be_transposed && checkpoint.shape_of(stack.name).value_or(stack.shape) != stack.shape;
  for (const std::string& suffix : suffixes) {
    const std::optional<StoredTensor> stored = checkpoint.find(stack.name + suffix);
    const bool is_transposed = suffix.empty()
                                   ? stack.is_transposed || is_all_transposed
                                   : is_all_transposed && stored && stored->header.shape.size() == 3;
    if (stored) (suffix.empty() ? check_matrices : check_companion)(*stored, stack, is_transposed);
    std::map<std::string, StackPart> parts;
    for (int64_t i = 0; i < stack.shape.front() * count; ++i) {
      parts[fmt::format("{}{}.{}{}", stack.prefix, i / count, stack.modules[i % count], own_ending(suffix))] =
          {i / count, i % count, count, stack.is_interleaved, is_transposed};
    }
    checkpoint.split_stack(stack.name + suffix, parts);
  }
}

}  // namespace shoal
