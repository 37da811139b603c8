#include "weights/loading/loader.h"

#include "weights/adapters/adapter_set.h"
#include "weights/loading/rank_file.h"

namespace shoal {
namespace {

Matrix transposed(const std::vector<float>& table, int64_t inputs) {
  const int64_t outputs = std::ssize(table) / inputs;
  MatrixPiece piece = {.values = Memory::allocate(std::ssize(table) * size_of(DType::f32))};
  piece.dtype = DType::f32;
  piece.rows = outputs;
  piece.width = inputs;
  auto* next = piece.values.data<float>();
  for (int64_t output = 0; output < outputs; ++output) {
    for (int64_t input = 0; input < inputs; ++input) *next++ = table[(input * outputs) + output];
  }
  return {.outputs = outputs, .inputs = inputs, .pieces = {piece}};
}

}  // namespace

std::unique_ptr<SliceSource> open_slices(const Checkpoint& checkpoint, const RankShard& share, int place,
                                         int threads) {
  if (const auto& split = checkpoint.split()) {
    return open_rank_file(checkpoint.folder(), *split, share, place);
  }
  return open_shards(checkpoint, share, threads);
}

Loader::Loader(const SliceSource& source, Device& device, std::function<void(TensorId)> on_read,
               OnPlace on_place)
    : source_(source), device_(device), on_read_(std::move(on_read)), on_place_(std::move(on_place)) {}

std::shared_ptr<const Weight> Loader::matrix(const std::vector<TensorId>& ids) {
  std::shared_ptr<const Weight>& weight = matrices_[ids];
  if (weight == nullptr) {
    Matrix fused;
    for (const TensorId id : ids) {
      fused.append(spec(id).is_held_as_floats()
                       ? transposed(source_.floats(id), spec(id).row_count())
                       : with_trained_tokens(source_.share(), id, source_.matrix(id)));
      on_read_(id);
    }
    weight = device_.place(fused);
    if (on_place_) on_place_(fused, *weight);
  }
  return weight;
}

std::vector<int32_t> Loader::input_order(TensorId id) const {
  if (!storage(id).is_reordered() || source_.share().slice(id).empty()) return {};
  return source_.input_order(id);
}

int32_t Loader::usual_adapter() const {
  const AdapterSet* adapters = source_.share().adapters;
  return adapters != nullptr ? adapters->id_of(std::nullopt) : kNoAdapter;
}

Memory Loader::floats(TensorId id, float offset, float scale) {
  std::vector<float> values = read_floats(id);
  for (float& value : values) value = (value + offset) * scale;
  return upload(values);
}

std::vector<float> Loader::read_floats(TensorId id) {
  std::vector<float> values = source_.floats(id);
  on_read_(id);
  return values;
}

}  // namespace shoal
