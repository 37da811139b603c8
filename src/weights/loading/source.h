#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/digest.h"
#include "device/matrix.h"
#include "weights/checkpoint.h"
#include "weights/storage.h"
#include "weights/tensor_table.h"

namespace shoal {

class AdapterSet;

// What one rank holds of a table's tensors.
struct RankShard {
  const TensorTable& table;
  std::span<const Storage> storage;
  Stage stage;
  Shard shard;
  const AdapterSet* adapters = nullptr;

  Slice slice(TensorId id) const { return slice_of(table[id], shard); }
  bool holds(TensorId id) const { return table[id].site.is_in(stage) && !slice(id).empty(); }
};

struct FileRun {
  const File* file = nullptr;
  Range bytes;
};

// Where a rank's slices come from.
class SliceSource {
 public:
  explicit SliceSource(RankShard share) : share_(std::move(share)) {}
  virtual ~SliceSource() = default;

  const RankShard& share() const { return share_; }

  virtual Matrix matrix(TensorId id) const = 0;
  // Only of a reordered matrix whose slice is not empty: the input that each of its columns multiplies.
  virtual std::vector<int32_t> input_order(TensorId id) const = 0;
  virtual std::vector<float> floats(TensorId id) const = 0;
  // The bulk of what `matrix` will read.
  virtual std::vector<FileRun> runs(TensorId id) const = 0;
  // The open files that hold the rank's slices.
  virtual std::vector<const File*> files() const = 0;
  // Hashes the rank's part of a tensor's stored bytes, which are nearly all among those that it loads. The
  // sum over a replica's ranks and tensors covers each byte once. For shards, it does not depend on the
  // layout.
  virtual BlockSum digest(TensorId id) const = 0;
  BlockSum digest_all() const;

 private:
  RankShard share_;
};

// Hashes those blocks of a stored tensor that `is_mine` accepts, by their number and where they start in it.
BlockSum digest_blocks(const StoredTensor& stored,
                       const std::function<bool(int64_t index, int64_t offset)>& is_mine);

// The slices of a checkpoint that is not pre-split; see open_slices.
std::unique_ptr<SliceSource> open_shards(const Checkpoint& checkpoint, const RankShard& share, int threads);

}  // namespace shoal
