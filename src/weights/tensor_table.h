#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/range.h"
#include "device/matrix.h"

namespace shoal {

inline constexpr int64_t kMaxVocabularySegments = 256;

// One axis of a tensor, and the units in which tensor-parallel ranks share it out.
struct Partition {
  int64_t size = 0;
  int64_t unit = 0;           // 0: every rank holds all of it
  int64_t readers = 1;        // query heads per unit, for key/value heads
  int64_t segment_units = 1;  // --reproducible deals out this many together, and sums over them on their own

  static Partition whole(int64_t size) { return {size, 0}; }
  static Partition singly(int64_t size) { return {size, 1}; }
  // Longer segments cost less time, and share out less evenly.
  static Partition blocks(int64_t size) {
    return {size, kBlockValues, 1, std::clamp<int64_t>(size / kBlockValues / 6, 1, 4)};
  }
  static Partition vocabulary(int64_t size) { return {size, 1, 1, ceil_div(size, kMaxVocabularySegments)}; }
  static Partition heads(int64_t count, int64_t head_size) { return {count * head_size, head_size}; }
  // A rank holds a copy of each key/value head that its query heads read.
  static Partition kv_heads(int64_t count, int64_t head_size, int64_t query_heads) {
    return {count * head_size, head_size, query_heads / count};
  }

  // With the same units, each `factor` times as large.
  Partition times(int64_t factor) const { return {size * factor, unit * factor, readers, segment_units}; }
  int64_t segment_size() const { return unit * segment_units; }
};

// A rank's place in its tensor-parallel group.
struct Shard {
  // In a group whose shards are in proportion to `weights`.
  static Shard weighted(int index, const std::vector<int64_t>& weights, bool has_whole_segments = false);

  int index = 0;
  int count = 1;
  std::vector<int64_t> weight_before;  // for each rank, and then the sum; empty if all weigh the same
  bool has_whole_segments = false;
  bool deals_crops = false;    // each rank then holds all of an encoder of crops, and runs it on some of them
  bool deals_experts = false;  // each rank then holds some experts whole, and not a part of each one's width

  Shard peer(int other) const {
    Shard moved = *this;
    moved.index = other;
    return moved;
  }
  // Those of which it holds anything.
  Range experts_of(int64_t expert_count, const Partition& width = Partition::whole(1)) const {
    if (deals_experts) return share_of(Partition::singly(expert_count));
    return {0, share_of(width).empty() ? 0 : expert_count};
  }
  // No rank's shard is larger.
  int64_t widest_shard(const Partition& partition) const;
  // Shards are uneven in general, and may be empty.
  Range share_of(const Partition& partition) const;
  // The same, counted in units.
  Range units_of(const Partition& partition) const;
};

// A rank's place in the pipeline.
struct Stage {
  Range layers;
  bool is_first = true;
  bool is_last = true;
};

// A stage's layers, and the weights of its ranks' shards.
struct StageShard {
  Range layers;
  std::vector<int64_t> weights;
};

// How one copy of a model is divided among tp x pp ranks, which are counted stage by stage.
struct Division {
  std::vector<StageShard> stages;
  bool has_whole_segments = false;  // as --reproducible needs
  bool deals_crops = false;         // as in Shard; never in a pre-split checkpoint
  bool deals_experts = false;       // as in Shard

  int tp() const { return static_cast<int>(stages.front().weights.size()); }
  int pp() const { return static_cast<int>(stages.size()); }
  int ranks() const { return tp() * pp(); }
  // Of a pre-split checkpoint.
  std::string file_of(int place) const;
  Stage stage_of(int place) const;
  Shard shard_of(int place) const {
    Shard shard = Shard::weighted(place % tp(), stages[place / tp()].weights, has_whole_segments);
    shard.deals_crops = deals_crops;
    shard.deals_experts = deals_experts;
    return shard;
  }
};

// Where in the model something is used, which decides the stage that holds it.
struct Site {
  enum Kind : uint8_t { input, layer, output, input_and_output, every_stage, unused };

  Kind kind = input;
  int64_t layer_index = 0;
  bool is_occasional = false;  // a step of decoding does not read it
  bool is_per_crop = false;    // it works on each crop of an image alone
  // It belongs to this one of so many routed experts.
  int64_t expert = 0;
  int64_t expert_count = 0;

  static Site in_crop_encoder() { return {.kind = input, .is_per_crop = true}; }
  static Site in_layer(int64_t index) { return {layer, index}; }
  bool is_in(const Stage& stage) const;
  bool is_in_expert() const { return expert_count > 0; }
};

enum class TensorRole : uint8_t {
  decoder_matrix,  // what `--quantize` quantizes
  matrix,
  embedding,
  norm_weight,
  floats,  // biases and small tables; like norm weights, held as float32
};

using Shape = std::vector<int64_t>;
using TensorId = int32_t;

int64_t element_count(const Shape& shape);
std::string describe(const Shape& shape);

// A tensor that lies in another checkpoint than the model's own is named "<companion>/<name>".
// This is empty for any other.
inline std::string_view companion_in(std::string_view name) {
  const size_t slash = name.find('/');
  return name.substr(0, slash == std::string_view::npos ? 0 : slash);
}

struct TensorSpec {
  std::string name;
  Shape shape;
  TensorRole role = TensorRole::floats;
  Site site;
  std::vector<Partition> row_parts;  // laid end to end; a fused tensor has several
  Partition columns;                 // the axes that follow those of the rows
  bool reverses_parts = false;       // a slice then has the last row part first
  // Where `transformers` calls it otherwise than the checkpoint does: one name, or one for each row part.
  // Adapters go by these.
  std::vector<std::string> module_names;

  int64_t row_count() const { return element_count(shape) / columns.size; }
  bool is_matrix() const { return role == TensorRole::decoder_matrix || role == TensorRole::matrix; }
  bool is_held_as_floats() const { return role == TensorRole::norm_weight || role == TensorRole::floats; }
};

// The part of a tensor that one rank holds.
struct Slice {
  std::vector<Range> rows;  // none is empty
  Range columns;

  int64_t row_count() const;
  bool empty() const { return rows.empty() || columns.empty(); }
};

// The rank's place among those that share this tensor out, which may be the rank alone.
Shard shard_of(const TensorSpec& tensor, const Shard& shard);
Slice slice_of(const TensorSpec& tensor, const Shard& group);

// Every tensor of a model, indexed by TensorId. Planning, loading, `inspect` and `synth` all read this.
using TensorTable = std::vector<TensorSpec>;

}  // namespace shoal
