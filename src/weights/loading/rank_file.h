#pragma once

#include <memory>
#include <vector>

#include "weights/loading/source.h"
#include "weights/safetensors_writer.h"

// A rank's file of a pre-split checkpoint holds its slices in the form that kernels see, so they are used
// where they are mapped. docs/convert.md gives the format.

namespace shoal {

// The checkpoint, the table and the storage must outlive the result.
std::vector<TensorGroup> rank_file_tensors(const Checkpoint& checkpoint, const RankShard& share, int threads);

// Checks that the file is the manifest's, and holds all of the shard.
std::unique_ptr<SliceSource> open_rank_file(const Path& folder, const SplitManifest& manifest,
                                            const RankShard& share, int place);

}  // namespace shoal
