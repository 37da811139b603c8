#include "weights/loading/adapter_loading.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/error.h"
#include "weights/adapters/adapter_set.h"
#include "weights/window.h"

namespace shoal {
namespace {

std::vector<float> read_finite(const StoredTensor& stored, const Window& window) {
  const DType dtype = stored.header.float_dtype().value_or(DType::f32);
  std::vector<float> values(window.rows * window.width);
  if (values.empty()) return values;
  widen(dtype, read_window(stored, window, size_of(dtype)).data(), values);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail("{} holds NaN or infinity", stored.place());
  }
  return values;
}

std::vector<float> read_a(const StoredLoras& parts, Range columns, int64_t inputs) {
  std::vector<float> values;
  for (const StoredLora& lora : parts) {
    const std::vector<float> own = read_finite(lora.a, {columns.begin, inputs, lora.rank(), columns.size()});
    values.insert(values.end(), own.begin(), own.end());
  }
  return values;
}

// As LoraFactors has it. Each part fills its own rows and ranks, and the rest is zero.
std::vector<float> read_tiled_b(const StoredLoras& parts, const Slice& slice) {
  const int64_t all_ranks = rank_of(parts);
  std::vector<float> tiles(round_up(slice.row_count(), kLoraTileOutputs) * all_ranks);
  for (int64_t first_rank = 0; const StoredLora& lora : parts) {
    const int64_t rank = lora.rank();
    for (int64_t first_output = 0; const Range& run : slice.rows) {
      const Range wanted = run.shifted(-lora.first_row);
      const int64_t first = std::max<int64_t>(wanted.begin, 0);
      const int64_t count = std::max<int64_t>(std::min(wanted.end, lora.b.header.shape.front()) - first, 0);
      const std::vector<float> values = read_finite(lora.b, {first * rank, rank, count, rank});
      for (int64_t i = 0; i < count * rank; ++i) {
        const int64_t output = first_output + first - wanted.begin + (i / rank);
        const int64_t line = (output / kLoraTileOutputs * all_ranks) + first_rank + (i % rank);
        tiles[(line * kLoraTileOutputs) + (output % kLoraTileOutputs)] = lora.scale * values[i];
      }
      first_output += run.size();
    }
    first_rank += rank;
  }
  return tiles;
}

// One block for all parts, which spares a GPU allocations and a CPU pages.
class FactorPacker {
 public:
  explicit FactorPacker(DType dtype) : dtype_(dtype) {}

  // The result has no address until `place`.
  Tensor add(const std::vector<float>& values, int64_t rows, int64_t cols) {
    constexpr int64_t kAlignment = 64;
    starts_.push_back(std::ssize(bytes_));
    bytes_.resize(round_up(starts_.back() + (std::ssize(values) * size_of(dtype_)), kAlignment));
    narrow(values, dtype_, bytes_.data() + starts_.back());
    return {nullptr, rows, cols, cols, dtype_};
  }

  // Gives those tensors, in their order, their addresses.
  Memory place(Device& device, std::span<LoraFactors> factors) const {
    Memory memory = device.allocate(std::max<int64_t>(std::ssize(bytes_), 1));
    device.upload(bytes_, memory.data());
    auto start = starts_.begin();
    for (LoraFactors& part : factors) {
      if (part.rank() == 0) continue;
      part.a.data = memory.data() + *start++;
      part.b.data = memory.data() + *start++;
    }
    return memory;
  }

 private:
  DType dtype_;
  std::vector<std::byte> bytes_;
  std::vector<int64_t> starts_;
};

Memory load_factors(const RankShard& share, const std::vector<TensorId>& ids, const Adapter& adapter,
                    DType dtype, Device& device, std::span<LoraFactors> factors) {
  FactorPacker packer(dtype);
  Range outputs;
  for (size_t part = 0; part < ids.size(); ++part) {
    const Slice slice = share.slice(ids[part]);
    outputs = {outputs.end, outputs.end + slice.row_count()};
    const auto found = adapter.factors().find(ids[part]);
    if (found == adapter.factors().end() || outputs.empty()) continue;
    const StoredLoras& loras = found->second;
    const int64_t rank = rank_of(loras);
    factors[part].a = packer.add(read_a(loras, slice.columns, share.table[ids[part]].columns.size), rank,
                                 slice.columns.size());
    factors[part].b = packer.add(read_tiled_b(loras, slice),
                                 ceil_div(outputs.size(), kLoraTileOutputs) * rank, kLoraTileOutputs);
    factors[part].outputs = outputs;
  }
  return packer.place(device, factors);
}

}  // namespace

std::optional<LoraWeights> load_lora(const RankShard& share, const std::vector<TensorId>& ids,
                                     Device& device) {
  LoraWeights weights = {{.parts = std::ssize(ids)}};
  LoraTable& table = weights.table;
  for (const TensorId id : ids) {
    for (const int64_t rank : share.storage[id].lora_ranks) {
      table.max_rank = std::max(table.max_rank, rank);
      table.max_outputs = std::max(table.max_outputs, share.slice(id).row_count());
      table.dtype = share.storage[id].lora_dtype;
    }
  }
  if (table.max_rank == 0) return std::nullopt;
  if (share.adapters == nullptr) return weights;  // in a dry run

  std::vector<LoraFactors> factors(share.adapters->all().size() * ids.size());
  std::span<LoraFactors> unfilled = factors;
  for (const Adapter& adapter : share.adapters->all()) {
    weights.memory.push_back(
        load_factors(share, ids, adapter, table.dtype, device, unfilled.first(ids.size())));
    unfilled = unfilled.subspan(ids.size());
  }
  const std::span bytes = std::as_bytes(std::span(factors));
  const Memory& directory = weights.memory.emplace_back(device.allocate(std::ssize(bytes)));
  device.upload(bytes, directory.data());
  table.factors = directory.data<LoraFactors>();
  return weights;
}

Matrix with_trained_tokens(const RankShard& share, TensorId id, Matrix slice) {
  const Adapter* adapter = share.adapters != nullptr ? share.adapters->usual() : nullptr;
  if (adapter == nullptr || !adapter->trained_tokens().contains(id) || slice.pieces.empty()) return slice;
  const auto& [ids, stored] = adapter->trained_tokens().at(id);
  const Range own = share.slice(id).rows.front();
  std::map<int64_t, int64_t> sources;  // by row of the slice
  for (int64_t index = 0; index < std::ssize(ids); ++index) {
    if (own.contains(ids[index])) sources[ids[index] - own.begin] = index;
  }
  // The base's rows stay where they are, in pieces between those of the new ones.
  const MatrixPiece whole = std::exchange(slice.pieces, {}).front();
  for (Range run; run.end < whole.rows; run.begin = run.end) {
    const bool is_trained = sources.contains(run.begin);
    while (run.end < whole.rows && sources.contains(run.end) == is_trained) ++run.end;
    MatrixPiece& piece = slice.pieces.emplace_back(whole);
    piece.rows = run.size();
    piece.first_output = run.begin;
    piece.values = whole.values.part({run.begin * whole.row_bytes(), run.end * whole.row_bytes()});
    if (!is_trained) continue;
    piece.dtype = DType::f32;
    piece.values = Memory::allocate(piece.rows * piece.row_bytes());
    for (int64_t row = 0; row < piece.rows; ++row) {
      const Window source = {sources.at(run.begin + row) * piece.width, piece.width, 1, piece.width};
      std::ranges::copy(read_finite(stored, source), piece.values.data<float>() + (row * piece.width));
    }
  }
  return slice;
}

}  // namespace shoal
