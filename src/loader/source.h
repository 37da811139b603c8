#pragma once

#include <memory>
#include <span>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "core/matrix.h"
#include "core/storage.h"
#include "core/tensor_table.h"

namespace shoal {

// What one rank holds of a table's tensors.
struct RankShare {
  const TensorTable& table;
  std::span<const Storage> storage;
  Stage stage;
  Shard shard;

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
  explicit SliceSource(RankShare share) : share_(std::move(share)) {}
  virtual ~SliceSource() = default;

  const RankShare& share() const { return share_; }

  virtual Matrix matrix(TensorId id) const = 0;
  virtual std::vector<float> floats(TensorId id) const = 0;
  // The bulk of what `matrix` will read.
  virtual std::vector<FileRun> runs(TensorId id) const = 0;

 private:
  RankShare share_;
};

// Throws unless the rank's files can be read. `place` picks the file of a pre-split checkpoint, and `threads`
// quantize. The checkpoint, the table and the storage must outlive the result.
std::unique_ptr<SliceSource> open_slices(const Checkpoint& checkpoint, const RankShare& share, int place,
                                         int threads);

}  // namespace shoal
