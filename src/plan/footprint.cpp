#include "plan/footprint.h"

#include <algorithm>
#include <set>

#include "core/tile_shape.h"

namespace shoal {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

// Expanded weights and cuBLAS's workspace. Long steps get room for 4,096 rows of Molmo-72B's widest matrix,
// whose product fills a large GPU.
int64_t gpu_kernel_bytes(const Limits& limits) {
  constexpr int64_t kBytesPerToken = 144 << 10;
  return std::clamp<int64_t>(limits.max_step_tokens, 512, 2048) * kBytesPerToken;
}

// A GPU pads a 4-bit slice of `bytes` to whole tiles, and adds a header to each and tables to the whole.
int64_t gpu_tiling_bytes(const Slice& slice, int64_t bytes) {
  constexpr int64_t kTableBytes = 8 << 10;
  int64_t rows = 0;
  for (const Range& run : slice.rows) rows += round_up(run.size(), kTileRows);
  return ((rows - slice.row_count()) * (bytes / slice.row_count())) + (rows / kTileRows * kTileHeaderBytes) +
         kTableBytes;
}

struct ScratchBytes {
  int64_t all = 0;
  int64_t widest = 0;  // a kernel may keep a repacked copy of its input
};

ScratchBytes largest_of(const std::vector<Scratch>& alternatives, const Shard& shard, int64_t step_tokens) {
  constexpr int64_t kAlignmentSlack = 256;
  ScratchBytes largest;
  for (const Scratch& scratch : alternatives) {
    int64_t all = 0;
    for (const Partition& width : scratch.widths) {
      const int64_t bytes = scratch.rows.value_or(step_tokens) * shard.share_of(width).size() * kFloatBytes;
      all += bytes + kAlignmentSlack;
      largest.widest = std::max(largest.widest, bytes);
    }
    largest.all = std::max(largest.all, all);
  }
  return largest;
}

void measure_workspace(const ModelDescription& model, const Limits& limits, bool is_gpu, RankPlan& rank) {
  ScratchBytes scratch = largest_of(model.layer_scratch, rank.shard, limits.max_step_tokens);
  int64_t held = 0;
  if (rank.stage.is_first) {
    const ScratchBytes images = largest_of(model.image_scratch, rank.shard, limits.max_step_tokens);
    const int64_t embeddings = limits.max_step_tokens * model.hidden_size * kFloatBytes;
    scratch = {std::max(scratch.all, embeddings + images.all), std::max(scratch.widest, images.widest)};
    held += model.held_image_values * kFloatBytes;
  }
  if (rank.stage.is_last) {
    // The logits of a batch, and one row gathered whole.
    const int64_t share = ceil_div(model.vocabulary_size, rank.shard.count);
    held += ((limits.max_sequences * share) + model.vocabulary_size) * kFloatBytes;
  }
  const int64_t page_table = limits.kv_pages * int64_t{sizeof(int32_t)};
  rank.arena_bytes = scratch.all + page_table;
  rank.kernel_bytes = is_gpu ? gpu_kernel_bytes(limits) : scratch.widest;
  rank.workspace_bytes = rank.arena_bytes + rank.kernel_bytes + held;
}

}  // namespace

int64_t slice_bytes(const TensorSpec& tensor, const Storage& storage, const Shard& shard) {
  const Slice slice = slice_of(tensor, shard);
  if (slice.empty()) return 0;
  if (!storage.quantization) {
    const int64_t element = tensor.is_held_as_floats() ? kFloatBytes : size_of(storage.dtype);
    return slice.row_count() * slice.columns.size() * element;
  }
  // Rows are padded to whole blocks. Where blocks straddle rows, some rows reach into one more.
  const int64_t blocks =
      tensor.columns.size % kBlockValues == 0
          ? ceil_div(slice.columns.end, kBlockValues) - (slice.columns.begin / kBlockValues)
          : ceil_div(slice.columns.size(), kBlockValues) + 1;
  const int64_t scales_per_block = ceil_div(kBlockValues, storage.quantization->block_size);
  const int64_t scale_bytes = storage.quantization->nested ? 1 : kFloatBytes;
  // Each rank holds all of a nested matrix's group scales, and the table of 256 scale levels.
  const int64_t groups = ceil_div(element_count(tensor.shape), 256 * storage.quantization->block_size);
  const int64_t nesting_bytes = storage.quantization->nested ? (groups + 256) * kFloatBytes : 0;
  return (slice.row_count() * blocks * ((kBlockValues / 2) + (scales_per_block * scale_bytes))) +
         nesting_bytes;
}

int64_t kv_bytes_per_token(const ModelDescription& model, Range layers, const Shard& shard,
                           Precision precision) {
  int64_t values = 0;
  for (int64_t layer = layers.begin; layer < layers.end; ++layer) {
    values += 2 * shard.share_of(model.cached_heads[layer]).size();
  }
  return values * size_of(precision == Precision::f32 ? DType::f32 : DType::f16);
}

void measure_rank(const ModelDescription& model, std::span<const Storage> storage, const Limits& limits,
                  bool is_gpu, RankPlan& rank) {
  std::set<std::string_view> files;
  int64_t tiling_bytes = 0;
  for (size_t id = 0; id < model.tensors.size(); ++id) {
    if (!model.tensors[id].site.is_in(rank.stage)) continue;
    const int64_t bytes = slice_bytes(model.tensors[id], storage[id], rank.shard);
    rank.weight_bytes += bytes;
    if (is_gpu && bytes > 0 && storage[id].quantization) {
      tiling_bytes += gpu_tiling_bytes(slice_of(model.tensors[id], rank.shard), bytes);
    }
    if (bytes > 0) files.insert(storage[id].files.begin(), storage[id].files.end());
  }
  rank.files = {files.begin(), files.end()};
  measure_workspace(model, limits, is_gpu, rank);
  rank.workspace_bytes += tiling_bytes;
}

}  // namespace shoal
