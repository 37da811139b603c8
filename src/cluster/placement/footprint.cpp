#include "cluster/placement/footprint.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <set>

#include "device/lora.h"
#include "device/sampling.h"
#include "device/tile_shape.h"

namespace shoal {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

// Expanded weights and cuBLAS's workspace. Long steps get room for 4,096 rows of a 72B model's widest matrix,
// whose multiplication fills a large GPU.
int64_t gpu_kernel_bytes(const Limits& limits) {
  constexpr int64_t kBytesPerToken = 144 << 10;
  return std::clamp<int64_t>(limits.max_step_tokens, 512, 2048) * kBytesPerToken;
}

// A GPU pads a quantized slice of `bytes` to whole tiles, and adds a header to each and tables to the whole.
int64_t gpu_tiling_bytes(const Slice& slice, int64_t bytes) {
  constexpr int64_t kTableBytes = 8 << 10;
  int64_t rows = 0;
  for (const Range& run : slice.rows) rows += round_up(run.size(), kTileRows);
  return ((rows - slice.row_count()) * (bytes / slice.row_count())) + (rows / kTileRows * kTileHeaderBytes) +
         kTableBytes;
}

int64_t float_bytes(const std::vector<Partition>& buffers, const Shard& shard) {
  int64_t count = 0;
  for (const Partition& buffer : buffers) count += shard.share_of(buffer).size();
  return count * kFloatBytes;
}

int64_t lora_rank_sum(const Storage& storage) {
  return std::reduce(storage.lora_ranks.begin(), storage.lora_ranks.end());
}
int64_t lora_rank_max(const Storage& storage) {
  return storage.lora_ranks.empty() ? 0 : std::ranges::max(storage.lora_ranks);
}

int64_t lora_bytes(const Slice& slice, int64_t rank, DType dtype) {
  return slice.empty()
             ? 0
             : rank * (slice.columns.size() + round_up(slice.row_count(), kLoraTileOutputs)) * size_of(dtype);
}

// Of integer or FP8 weights, whose rows are padded to whole blocks.
int64_t grouped_bytes(const Slice& slice, const Quantization& quantization) {
  const Range held = {slice.columns.begin / kBlockValues * kBlockValues,
                      round_up(slice.columns.end, kBlockValues)};
  const int64_t spans = ceil_div(held.end, quantization.block_size) - (held.begin / quantization.block_size);
  const int64_t span_bytes = quantization.scale_bytes() + (quantization.has_zero_points ? 1 : 0);
  const int64_t order_bytes = quantization.is_reordered ? slice.columns.size() * int64_t{sizeof(int32_t)} : 0;
  return (slice.row_count() * ((held.size() * bits_of(quantization.codes) / 8) + (spans * span_bytes))) +
         order_bytes;
}

// Equal for tensors whose slices cost the same on any rank.
std::vector<int64_t> signature_of(const TensorSpec& tensor, const Storage& storage) {
  const Quantization quantization = storage.quantization.value_or(Quantization{.block_size = 0});
  std::vector<int64_t> signature = {tensor.site.kind,
                                    static_cast<int64_t>(tensor.role),
                                    size_of(storage.dtype),
                                    quantization.block_size,
                                    quantization.nested ? 1 : 0,
                                    static_cast<int64_t>(quantization.codes),
                                    quantization.scale_bytes(),
                                    quantization.has_zero_points ? 1 : 0,
                                    quantization.is_reordered ? 1 : 0,
                                    quantization.is_repacked ? 1 : 0,
                                    lora_rank_sum(storage),
                                    lora_rank_max(storage),
                                    storage.is_quantized_at_load ? 1 : 0,
                                    tensor.site.is_occasional ? 1 : 0,
                                    tensor.site.is_per_crop ? 1 : 0,
                                    tensor.site.expert_count};
  const auto add = [&](const Partition& part) {
    signature.insert(signature.end(), {part.size, part.unit, part.readers, part.segment_units});
  };
  add(tensor.columns);
  std::ranges::for_each(tensor.row_parts, add);
  return signature;
}

}  // namespace

std::vector<Storage> held_storage(std::span<const Storage> stored, bool has_gpus, Precision precision) {
  std::vector<Storage> held(stored.begin(), stored.end());
  if (has_gpus && precision == Precision::fast) {
    for (Storage& storage : held) storage.dtype = DType::bf16;
  }
  return held;
}

int64_t slice_bytes(const TensorSpec& tensor, const Storage& storage, const Shard& shard) {
  const Slice slice = slice_of(tensor, shard);
  if (slice.empty()) return 0;
  if (!storage.quantization) {
    const int64_t element = tensor.is_held_as_floats() ? kFloatBytes : size_of(storage.dtype);
    return slice.row_count() * slice.columns.size() * element;
  }
  if (!storage.quantization->has_codebook()) return grouped_bytes(slice, *storage.quantization);
  // Rows are padded to whole blocks. Where blocks straddle rows, some rows reach into one more.
  const int64_t blocks =
      tensor.columns.size % kBlockValues == 0
          ? ceil_div(slice.columns.end, kBlockValues) - (slice.columns.begin / kBlockValues)
          : ceil_div(slice.columns.size(), kBlockValues) + 1;
  const int64_t scales_per_block = ceil_div(kBlockValues, storage.quantization->block_size);
  const int64_t scale_bytes = storage.quantization->nested ? 1 : kFloatBytes;
  // Each rank holds all of a nested matrix's group scales, and the codebook of the scales.
  const int64_t groups =
      ceil_div(element_count(tensor.shape), kNestedGroupSize * storage.quantization->block_size);
  const int64_t nesting_bytes =
      storage.quantization->nested ? (groups + kScaleCodebookSize) * kFloatBytes : 0;
  return (slice.row_count() * blocks * ((kBlockValues / 2) + (scales_per_block * scale_bytes))) +
         nesting_bytes;
}

int64_t MemoryModel::Kind::count_in(const Stage& stage, const Shard& shard, const Site& site) const {
  if (site.kind != Site::layer) return site.is_in(stage) ? count_before.back().back() : 0;
  const Range experts = site.is_in_expert() ? shard.experts_of(site.expert_count) : Range{0, 1};
  const auto before = [&](int64_t layer) {
    return count_before[layer][experts.end] - count_before[layer][experts.begin];
  };
  return before(stage.layers.end) - before(stage.layers.begin);
}

MemoryModel::MemoryModel(const PlannedModel& model, bool has_gpus, Precision precision)
    : model_(model.description),
      storage_(held_storage(model.storage, has_gpus, precision)),
      dry_run_(model.dry_run),
      is_pre_split_(model.division.has_value()),
      has_gpus_(has_gpus),
      precision_(precision),
      draft_(model.draft != nullptr ? std::make_unique<const MemoryModel>(*model.draft, has_gpus, precision)
                                    : nullptr) {
  std::map<std::vector<int64_t>, size_t> known;
  for (TensorId id = 0; id < std::ssize(model_.tensors); ++id) {
    const Site site = model_.tensors[id].site;
    const auto [entry, is_new] = known.emplace(signature_of(model_.tensors[id], storage_[id]), kinds_.size());
    if (is_new) {
      const std::vector<int64_t> by_expert(std::max<int64_t>(site.expert_count, 1) + 1);
      kinds_.push_back({id, std::vector(site.kind == Site::layer ? model_.layer_count() + 1 : 2, by_expert)});
    }
    ++kinds_[entry->second]
          .count_before[site.kind == Site::layer ? site.layer_index + 1 : 1][site.expert + 1];
  }
  for (Kind& kind : kinds_) {
    for (auto layer = kind.count_before.begin() + 1; layer != kind.count_before.end(); ++layer) {
      std::partial_sum(layer->begin(), layer->end(), layer->begin());
      std::ranges::transform(*layer, layer[-1], layer->begin(), std::plus());
    }
  }
}

Footprint MemoryModel::measure(const Stage& stage, const Shard& shard, const Limits& limits) const {
  Footprint footprint;
  for (const Kind& kind : kinds_) add_weights(kind, stage, shard, footprint);
  const int64_t value_bytes = size_of(precision_ == Precision::f32 ? DType::f32 : DType::f16);
  for (int64_t layer = stage.layers.begin; layer < stage.layers.end; ++layer) {
    const LayerMemory& memory = model_.layers[layer];
    footprint.page_bytes += 2 * kPageTokens * shard.share_of(memory.cached_heads).size() * value_bytes;
    footprint.state_bytes += limits.state_slots * float_bytes(memory.state, shard);
    footprint.workspace_bytes += float_bytes(memory.held, shard);
    if (memory.has_experts) ++footprint.expert_layers;
  }
  add_workspace(stage, shard, limits, footprint);
  if (draft_ != nullptr && holds_draft_model(stage, shard)) add_draft_model(limits, footprint);
  return footprint;
}

void MemoryModel::add_draft_model(const Limits& limits, Footprint& footprint) const {
  const int64_t layers = draft_->model_.layer_count();
  const ExpertCounts& experts = draft_->model_.experts;
  const Footprint own = draft_->measure({{0, layers}}, Shard(), limits.of_draft_model());
  // The two models take turns on one device, so they share its scratch memory.
  const int64_t shared_bytes = std::min(own.kernel_bytes, footprint.kernel_bytes);
  footprint.draft = {
      .weight_bytes = own.weight_bytes,
      .page_bytes = own.page_bytes,
      .arena_bytes = own.arena_bytes,
      .workspace_bytes = own.workspace_bytes - shared_bytes,
      .layers = layers,
      .streamed_bytes = std::llround(own.bytes_read(experts, 1)),
      .parameters = own.layer_parameters + own.head_parameters +
                    std::llround(experts.part_chosen_by(1) * static_cast<double>(own.expert_parameters))};
  footprint.weight_bytes += own.weight_bytes;
  footprint.mapped_bytes += own.mapped_bytes;
  footprint.page_bytes += own.page_bytes;
  footprint.record_bytes += own.record_bytes;
  footprint.kernel_bytes += own.kernel_bytes - shared_bytes;
  footprint.workspace_bytes += own.workspace_bytes - shared_bytes;
}

void MemoryModel::add_weights(const Kind& kind, const Stage& stage, const Shard& group,
                              Footprint& footprint) const {
  const TensorSpec& tensor = model_.tensors[kind.example];
  const Storage& storage = storage_[kind.example];
  const int64_t count = kind.count_in(stage, group, tensor.site);
  if (count == 0) return;
  // The example may be another rank's expert.
  const Shard shard = shard_of(tensor, group);
  const Slice slice = slice_of(tensor, shard);
  const int64_t bytes = slice_bytes(tensor, storage, shard);
  footprint.weight_bytes += count * (bytes + lora_bytes(slice, lora_rank_sum(storage), storage.lora_dtype));
  if (storage.is_reordered() && tensor.columns.unit > 0 && shard.count > 1 &&
      tensor.site.kind == Site::layer) {
    footprint.input_gathers += count;
    footprint.gathered_inputs += count * tensor.columns.size;
  }
  if (slice.empty() || tensor.is_held_as_floats()) return;

  const bool is_one_run = slice.columns.size() == tensor.columns.size && !storage.is_quantized_at_load &&
                          (!storage.quantization ||
                           (tensor.columns.size % kBlockValues == 0 && !storage.quantization->is_repacked));
  if (has_gpus_) {
    if (storage.quantization) footprint.workspace_bytes += count * gpu_tiling_bytes(slice, bytes);
  } else if (is_pre_split_ || is_one_run) {
    footprint.mapped_bytes += count * bytes;
  }
  const bool is_in_layer = tensor.site.kind == Site::layer;
  if (tensor.site.is_in_expert()) {
    footprint.expert_bytes += count * bytes;
    footprint.expert_parameters += count * slice.row_count() * slice.columns.size();
  } else if (!tensor.site.is_occasional &&
             (is_in_layer || (stage.is_last && tensor.site.kind != Site::input))) {
    footprint.streamed_bytes +=
        count * (bytes + lora_bytes(slice, lora_rank_max(storage), storage.lora_dtype));
    (is_in_layer ? footprint.layer_parameters : footprint.head_parameters) +=
        count * slice.row_count() * slice.columns.size();
  }
}

void MemoryModel::add_workspace(const Stage& stage, const Shard& shard, const Limits& limits,
                                Footprint& footprint) const {
  const WorkspaceSize size = dry_run_(shard, stage.is_first, limits);
  int64_t held = size.held;
  if (stage.is_last) {
    // The logits of a batch before and after its penalties, a row's biases, and one row gathered whole.
    const int64_t share = shard.widest_shard(Partition::vocabulary(model_.vocabulary_size));
    held += ((2 * limits.logit_rows()) + 2 + shard.count) * share * kFloatBytes;
    held += limits.logit_rows() * ((share / kTokensPerMaskWord) + 2) * int64_t{sizeof(uint32_t)};
    constexpr int64_t kReportRowBytes = kMaxCandidates * (sizeof(Candidate) + sizeof(Contender));
    held += (1 + shard.count) * limits.logit_rows() * kReportRowBytes;
    footprint.record_bytes = kPageTokens * sizeof(int32_t);
  }
  footprint.arena_bytes = size.arena;
  footprint.kernel_bytes = has_gpus_ ? gpu_kernel_bytes(limits) : size.widest;
  footprint.workspace_bytes += footprint.arena_bytes + footprint.kernel_bytes + held;
}

std::vector<Footprint> MemoryModel::layer_footprints() const {
  std::vector<Footprint> footprints;
  for (int64_t layer = 0; layer < model_.layer_count(); ++layer) {
    const Stage alone = {{layer, layer + 1}, layer == 0, layer == model_.layer_count() - 1};
    footprints.push_back(measure(alone, Shard(), Limits()));
  }
  return footprints;
}

std::vector<std::string> MemoryModel::files_of(const Stage& stage, const Shard& shard) const {
  std::set<std::string_view> files;
  for (size_t id = 0; id < model_.tensors.size(); ++id) {
    if (model_.tensors[id].site.is_in(stage) && !slice_of(model_.tensors[id], shard).empty()) {
      files.insert(storage_[id].files.begin(), storage_[id].files.end());
    }
  }
  return {files.begin(), files.end()};
}

}  // namespace shoal
