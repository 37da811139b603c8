#include "engine/opened_model.h"

#include "base/error.h"
#include "cluster/placement/planner.h"
#include "models/interface/dry_run.h"
#include "weights/inventory.h"

namespace shoal {
namespace {

// Null without --draft-model. Throws unless it is of a kind that can draft for `target`.
std::unique_ptr<const OpenedModel> open_draft_model(const OpenedModel& target) {
  const EngineOptions& options = target.options;
  if (!options.draft_model) {
    if (options.fixed_draft_length) fail("--fixed-draft-length needs --draft-model");
    return nullptr;
  }
  if (options.draft_model->empty()) fail("--draft-model needs a folder or a model's name");
  return blaming("--draft-model " + *options.draft_model, [&] {
    if (const ModelDescription& model = target.model->description(); model.rewinds_sequences) {
      fail("{} is a policy, whose decoding takes no draft tokens; leave the flag out", model.family);
    }
    auto draft = std::make_unique<const OpenedModel>(EngineOptions{
        .model = *options.draft_model, .quantize = options.quantize, .precision = options.precision});
    const ModelDescription& model = draft->model->description();
    if (model.rewinds_sequences) fail("{} is a policy; choose a text model", model.family);
    if (model.is_recurrent()) {
      fail(
          "it has recurrent layers, which cannot take back a rejected token; choose a model with attention "
          "in every layer");
    }
    if (!draft->adapters.all().empty()) {
      fail("it has an adapter, which a draft model cannot take; merge it first");
    }
    if (draft->checkpoint.split()) {
      fail("it is pre-split, but one rank holds all of a draft model; give the original");
    }
    return draft;
  });
}

void require_format(const std::string& wanted, const WeightFormat& format, const Checkpoint& checkpoint) {
  if (wanted == format.name()) return;
  fail("{}: is not stored in {}, and Shoal quantizes only to nf4 or fp4 as it loads; leave the flag out",
       checkpoint.folder().string(), wanted);
}

}  // namespace

OpenedModel::OpenedModel(const EngineOptions& given, bool is_served)
    : DescribedModel(given, std::nullopt, is_served) {
  Inventory inventory = take_inventory(checkpoint, model->description().tensors, options.quantize);
  // A damaged shard is the better message than the tensors that seem to be missing for it.
  if (!inventory.missing.empty() && checkpoint.has_weight_files()) checkpoint.require_weights();
  require_complete(checkpoint, inventory);
  unused_tensors = surprising_tensors(inventory, model->description().spare_parts);
  if (options.weight_format) require_format(*options.weight_format, *inventory.format, checkpoint);
  storage = std::move(inventory.storage);
  adapters.add_to(storage, options.precision == Precision::f32 ? DType::f32 : DType::bf16);
  if (const std::optional<SplitManifest>& split = checkpoint.split()) {
    const int64_t layers = split->division.stages.back().layers.end;
    if (layers != model->description().layer_count()) {
      fail("{}: divides {} layers, but config.json has {}",
           (checkpoint.folder() / kSplitManifestFile).string(), layers, model->description().layer_count());
    }
  }
  draft = open_draft_model(*this);
}

Plan OpenedModel::place_on(const ClusterSpec& cluster, const EngineOptions& flags,
                           const TypicalRequest& request) const {
  PlannedModel planned = {model->description(), storage, dry_run_of(*model, storage)};
  if (const std::optional<SplitManifest>& split = checkpoint.split()) {
    planned.division = split->division;
    planned.is_for_pre_split_files = true;
  }
  std::optional<PlannedModel> planned_draft;
  if (draft != nullptr) {
    planned.draft = &planned_draft.emplace(
        PlannedModel{draft->model->description(), draft->storage, dry_run_of(*draft->model, draft->storage)});
  }
  return make_plan(planned, cluster, flags, request);
}

RankShard OpenedModel::share_of(const RankPlan& rank) const {
  return {model->description().tensors, storage, rank.stage, rank.shard, &adapters};
}

}  // namespace shoal
