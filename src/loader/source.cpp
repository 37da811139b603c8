#include "loader/source.h"

#include "checkpoint/bitsandbytes.h"
#include "loader/rank_file.h"
#include "loader/slicing.h"

namespace shoal {
namespace {

// Cuts slices out of a checkpoint as it was downloaded.
class ShardSource final : public SliceSource {
 public:
  ShardSource(const Checkpoint& checkpoint, const RankShare& share, int threads)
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

 private:
  const Checkpoint& checkpoint_;
  int threads_;
};

}  // namespace

std::unique_ptr<SliceSource> open_slices(const Checkpoint& checkpoint, const RankShare& share, int place,
                                         int threads) {
  if (const auto& split = checkpoint.split()) {
    return open_rank_file(checkpoint.folder(), *split, share, place);
  }
  return std::make_unique<ShardSource>(checkpoint, share, threads);
}

}  // namespace shoal
