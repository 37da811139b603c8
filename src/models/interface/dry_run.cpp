#include "models/interface/dry_run.h"

#include <map>
#include <set>
#include <tuple>

#include "device/counting_device.h"
#include "layers/rehearsal.h"

namespace shoal {
namespace {

// Slices that have a shape and no weights.
class HollowSlices final : public SliceSource {
 public:
  using SliceSource::SliceSource;

  Matrix matrix(TensorId id) const override {
    const Slice slice = share().slice(id);
    return {.outputs = slice.row_count(), .inputs = slice.columns.size()};
  }

  std::vector<int32_t> input_order(TensorId id) const override {
    return std::vector<int32_t>(share().slice(id).columns.size());
  }

  // No two tensors are equal, so that nothing is shared which real weights might keep apart.
  std::vector<float> floats(TensorId id) const override {
    const Slice slice = share().slice(id);
    std::vector<float> values(slice.row_count() * slice.columns.size());
    if (!values.empty()) values.front() = static_cast<float>(id);
    return values;
  }

  std::vector<FileRun> runs(TensorId /*id*/) const override { return {}; }
  std::vector<const File*> files() const override { return {}; }
  BlockSum digest(TensorId /*id*/) const override { return {}; }
};

// The decoder with one layer of each kind, and its last, which also gathers the sampled rows. Layers are of a
// kind if their shapes, adapters, orders of inputs and rotary embeddings agree.
DecoderSpec with_distinct_layers(const Model& model, std::span<const Storage> storage) {
  DecoderSpec decoder = model.decoder();
  std::vector<std::vector<Shape>> shapes(decoder.layers.size());
  for (size_t id = 0; id < storage.size(); ++id) {
    const TensorSpec& tensor = model.description().tensors[id];
    if (tensor.site.kind != Site::layer) continue;
    Shape& shape = shapes[tensor.site.layer_index].emplace_back(tensor.shape);
    shape.push_back(storage[id].is_reordered() ? -1 : -2);
    shape.insert(shape.end(), storage[id].lora_ranks.begin(), storage[id].lora_ranks.end());
  }
  std::set<std::pair<size_t, std::vector<Shape>>> kinds;
  decoder.layers.clear();
  for (size_t index = 0; index < shapes.size(); ++index) {
    const DecoderLayerSpec& layer = model.decoder().layers[index];
    const auto* attention = std::get_if<AttentionSpec>(&layer.attention);
    const bool is_new = kinds.emplace(attention != nullptr ? attention->rotary : 0, shapes[index]).second;
    if (is_new || index + 1 == shapes.size()) decoder.layers.push_back(layer);
  }
  return decoder;
}

// Without the vocabulary, which no buffer of the workspace depends on.
std::vector<Partition> distinct_axes(const ModelDescription& model) {
  std::map<std::tuple<int64_t, int64_t, int64_t, int64_t>, Partition> known;
  const auto add = [&](const Partition& axis) {
    if (axis.unit > 0) known.try_emplace({axis.size, axis.unit, axis.readers, axis.segment_units}, axis);
  };
  for (const TensorSpec& tensor : model.tensors) {
    if (tensor.role == TensorRole::embedding ||
        (tensor.site.kind == Site::output && tensor.row_count() == model.vocabulary_size)) {
      continue;
    }
    add(tensor.columns);
    std::ranges::for_each(tensor.row_parts, add);
  }
  std::vector<Partition> axes;
  axes.reserve(known.size());
  for (const auto& entry : known) axes.push_back(entry.second);
  return axes;
}

class WorkspaceMeter {
 public:
  WorkspaceMeter(const Model& model, std::span<const Storage> storage)
      : model_(model),
        storage_(storage),
        decoder_(with_distinct_layers(model, storage)),
        axes_(distinct_axes(model.description())) {}

  WorkspaceSize operator()(const Shard& shard, bool is_first_stage, const Limits& limits) {
    std::vector<int64_t> key = {
        is_first_stage ? 1 : 0,      limits.is_reproducible ? 1 : 0,      limits.max_step_tokens,
        size_of(limits.activations), shard.deals_crops ? shard.count : 0, std::min(shard.count, 2)};
    const ExpertCounts& experts = model_.description().experts;
    key.push_back(limits.max_block_tokens);
    key.push_back(shard.deals_experts ? shard.experts_of(experts.count).size() : -1);
    for (const Partition& axis : axes_) key.push_back(shard.share_of(axis).size());
    auto known = sizes_.find(key);
    if (known == sizes_.end()) {
      known = sizes_.emplace(key, run(shard, is_first_stage, limits)).first;
    }
    WorkspaceSize size = known->second;
    size.arena += round_up(limits.table_pages() * int64_t{sizeof(int32_t)}, Workspace::kAlignment);
    return size;
  }

 private:
  // With an empty page table, whose size varies with limits that change nothing else.
  WorkspaceSize run(const Shard& shard, bool is_first_stage, const Limits& limits) const {
    const ModelDescription& description = model_.description();
    const Stage whole = {{0, description.layer_count()}, is_first_stage};
    const HollowSlices slices({description.tensors, storage_, whole, shard});
    CountingDevice device(limits.activations, limits.is_reproducible);
    Loader loader(slices, device, [](TensorId /*id*/) {});
    std::unique_ptr<ImageEncoder> encoder = is_first_stage ? model_.load_image_encoder(loader) : nullptr;
    const int64_t held_bytes = device.buffer_bytes();

    const std::unique_ptr<TaskRunner> runner = model_.load_task_runner(loader, whole);
    DecoderStage decoder(decoder_, {{0, std::ssize(decoder_.layers)}, is_first_stage}, loader, {},
                         std::move(encoder));
    WorkspaceSize size =
        rehearse(device, shard.count, limits, description.hidden_size, decoder, runner.get());
    size.held = held_bytes;
    return size;
  }

  const Model& model_;
  std::span<const Storage> storage_;
  DecoderSpec decoder_;
  std::vector<Partition> axes_;
  std::map<std::vector<int64_t>, WorkspaceSize> sizes_;
};

}  // namespace

std::pair<int64_t, int64_t> image_capacity_of(const Model& model, std::span<const Storage> storage) {
  const ModelDescription& description = model.description();
  const HollowSlices slices({description.tensors, storage, {{0, description.layer_count()}, true}, Shard()});
  CountingDevice device(DType::f32, /*is_reproducible=*/false);
  Loader loader(slices, device, [](TensorId /*id*/) {});
  const std::unique_ptr<ImageEncoder> encoder = model.load_image_encoder(loader);
  const ImageInput largest = encoder != nullptr ? encoder->largest_input() : ImageInput();
  return {largest.crop_count, largest.grid.count()};
}

DryRun dry_run_of(const Model& model, std::span<const Storage> storage) {
  return [meter = std::make_shared<WorkspaceMeter>(model, storage)](const Shard& shard, bool is_first_stage,
                                                                    const Limits& limits) {
    return (*meter)(shard, is_first_stage, limits);
  };
}

}  // namespace shoal
