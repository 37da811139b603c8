#include "weights/loading/source.h"

#include <algorithm>
#include <set>

#include "base/random.h"
#include "weights/inventory.h"
#include "weights/loading/slicing.h"

namespace shoal {
namespace {

// Of the byte at `offset` in a part of `bytes`.
std::vector<int> holders_of(const TensorSpec& tensor, StoredPart::Order order, int64_t offset, int64_t bytes,
                            const std::vector<Slice>& slices) {
  std::vector<int> holders;
  for (int index = 0; index < std::ssize(slices); ++index) {
    const Slice& slice = slices[index];
    const auto has_row = [&](const Range& rows) {
      return rows.contains(offset * tensor.row_count() / bytes);
    };
    const bool holds_it = order == StoredPart::by_inputs
                              ? slice.columns.contains(offset * tensor.columns.size / bytes)
                              : std::ranges::any_of(slice.rows, has_row);
    if (!slice.empty() && holds_it) holders.push_back(index);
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

  std::vector<int32_t> input_order(TensorId id) const override {
    return read_input_order(checkpoint_, share().table[id], share().storage[id], share().slice(id));
  }

  std::vector<float> floats(TensorId id) const override {
    return read_floats(checkpoint_, share().table[id], share().slice(id));
  }

  // Whole stored rows, since a slice of them touches nearly every page.
  std::vector<FileRun> runs(TensorId id) const override {
    const TensorSpec& tensor = share().table[id];
    const Slice slice = share().slice(id);
    std::vector<FileRun> runs;
    for (const StoredPart& part : parts_of(id)) {
      const StoredTensor stored = checkpoint_.at(part.name);
      const Range all = stored.header.bytes;
      const auto add = [&](Range own, int64_t count) {
        runs.push_back(
            {stored.file,
             Range{all.size() * own.begin / count, all.size() * own.end / count}.shifted(all.begin)});
      };
      if (!stored.arrangement.is_upright() || part.order == StoredPart::read_whole) {
        if (part.name == parts_of(id).front().name) add({0, 1}, 1);
      } else if (part.order == StoredPart::by_inputs) {
        add(slice.columns, tensor.columns.size);
      } else {
        for (const Range& rows : slice.rows) add(rows, tensor.row_count());
      }
    }
    return runs;
  }

  std::vector<const File*> files() const override {
    std::set<const File*> found;
    for (TensorId id = 0; id < std::ssize(share().table); ++id) {
      if (!share().holds(id)) continue;
      for (const StoredPart& part : parts_of(id)) found.insert(checkpoint_.at(part.name).file);
    }
    return {found.begin(), found.end()};
  }

  // A block falls to the ranks that hold its start, in turn.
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
    for (const StoredPart& part : parts_of(id)) {
      const StoredTensor stored = checkpoint_.at(part.name);
      sum += digest_blocks(stored, [&](int64_t index, int64_t offset) {
        const std::vector<int> holders =
            holders_of(tensor, part.order, offset, stored.header.bytes.size(), slices);
        return holders.at(index % holders.size()) == share().shard.index;
      });
    }
    return sum;
  }

 private:
  std::vector<StoredPart> parts_of(TensorId id) const {
    return stored_parts(checkpoint_, share().table[id], share().storage[id]);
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
