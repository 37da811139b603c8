#include "weights/loading/source.h"

#include <algorithm>
#include <set>

#include "base/random.h"
#include "weights/bitsandbytes.h"
#include "weights/loading/slicing.h"

namespace shoal {
namespace {

std::vector<int> holders_of(int64_t row, const std::vector<Slice>& slices) {
  std::vector<int> holders;
  for (int index = 0; index < std::ssize(slices); ++index) {
    const auto has_row = [&](const Range& rows) { return rows.contains(row); };
    if (!slices[index].empty() && std::ranges::any_of(slices[index].rows, has_row)) holders.push_back(index);
  }
  return holders;
}

// Cuts slices out of a checkpoint as it was downloaded.
class ShardSource final : public SliceSource {
 public:
  ShardSource(const Checkpoint& checkpoint, const RankShard& share, int threads)
      : SliceSource(share), checkpoint_(checkpoint), threads_(threads) {
    checkpoint.require_weights();
  }

  Matrix matrix(TensorId id) const override {
    return read_matrix(checkpoint_, share().table[id], share().storage[id], share().slice(id), threads_);
  }

  std::vector<float> floats(TensorId id) const override {
    return read_floats(checkpoint_, share().table[id], share().slice(id));
  }

  // Whole rows, since a slice of columns touches nearly every page of them.
  std::vector<FileRun> runs(TensorId id) const override {
    const TensorSpec& tensor = share().table[id];
    std::vector<std::string> names = {tensor.name};
    if (const std::optional<Quantization> stored = find_quantization(checkpoint_, tensor)) {
      names.push_back(SideTensorNames(tensor.name, *stored).scales);
    }
    std::vector<FileRun> runs;
    for (const std::string& name : names) {
      const StoredTensor stored = checkpoint_.at(name);
      const Range all = stored.header.bytes;
      if (stored.is_transposed) return {{stored.file, all}};
      const auto start_of = [&](int64_t row) { return all.begin + (all.size() * row / tensor.row_count()); };
      for (const Range& rows : share().slice(id).rows) {
        runs.push_back({stored.file, {start_of(rows.begin), start_of(rows.end)}});
      }
    }
    return runs;
  }

  std::vector<const File*> files() const override {
    std::set<const File*> found;
    for (TensorId id = 0; id < std::ssize(share().table); ++id) {
      if (!share().holds(id)) continue;
      for (const std::string& name : names_of(id)) found.insert(checkpoint_.at(name).file);
    }
    return {found.begin(), found.end()};
  }

  // A block falls to the ranks that hold its first row, in turn.
  BlockSum digest(TensorId id) const override {
    const TensorSpec& tensor = share().table[id];
    const bool is_in_several_stages =
        tensor.site.kind == Site::input_and_output || tensor.site.kind == Site::every_stage;
    if (!share().holds(id) || (is_in_several_stages && !share().stage.is_first)) return {};
    std::vector<Slice> slices;
    while (std::ssize(slices) < share().shard.count) {
      slices.push_back(slice_of(tensor, share().shard.peer(static_cast<int>(slices.size()))));
    }
    BlockSum sum;
    for (const std::string& name : names_of(id)) {
      const StoredTensor stored = checkpoint_.at(name);
      sum += digest_blocks(stored, [&](int64_t index, int64_t offset) {
        const std::vector<int> holders =
            holders_of(offset * tensor.row_count() / stored.header.bytes.size(), slices);
        return holders.at(index % holders.size()) == share().shard.index;
      });
    }
    return sum;
  }

 private:
  // The tensor's own, and those of its side tensors.
  std::vector<std::string> names_of(TensorId id) const {
    const TensorSpec& tensor = share().table[id];
    const std::optional<Quantization> stored = find_quantization(checkpoint_, tensor);
    std::vector<std::string> names =
        stored ? SideTensorNames(tensor.name, *stored).all() : std::vector<std::string>();
    names.push_back(tensor.name);
    return names;
  }

  const Checkpoint& checkpoint_;
  int threads_;
};

}  // namespace

BlockSum SliceSource::digest_all() const {
  BlockSum sum;
  for (TensorId id = 0; id < std::ssize(share_.table); ++id) sum += digest(id);
  return sum;
}

BlockSum digest_blocks(const StoredTensor& stored, const std::function<bool(int64_t, int64_t)>& is_mine) {
  constexpr int64_t kBlockBytes = int64_t{256} << 10;  // journals hold sums of such blocks
  const Range bytes = stored.header.bytes;
  const uint64_t key = short_digest_of(stored.name + " " + stored.header.dtype);
  BlockSum sum;
  std::string block;
  for (int64_t index = 0; index < ceil_div(bytes.size(), kBlockBytes); ++index) {
    const Range run = nth_run(index, kBlockBytes, bytes.size());
    if (!is_mine(index, run.begin)) continue;
    block.resize(run.size());
    stored.file->read_at(bytes.begin + run.begin, std::as_writable_bytes(std::span(block)));
    sum.add(block, random_bits(key, index));
  }
  return sum;
}

std::unique_ptr<SliceSource> open_shards(const Checkpoint& checkpoint, const RankShard& share, int threads) {
  return std::make_unique<ShardSource>(checkpoint, share, threads);
}

}  // namespace shoal
