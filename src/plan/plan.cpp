#include "plan/plan.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/step.h"
#include "core/units.h"
#include "plan/footprint.h"
#include "plan/stages.h"

namespace shoal {
namespace {

// Unless the user fixes it, the context may shrink to this so that a model fits.
constexpr int64_t kLeastDefaultContext = 4096;
// Likewise a step. On a GPU, long steps pay for expanding 4-bit weights.
constexpr int64_t kLeastDefaultStepTokens = 256;
constexpr int64_t kGpuStepTokens = 2048;
// Beyond this, all-reduces cost a tensor group more than its ranks gain.
constexpr int kMaxPreferredTp = 8;
constexpr int kMaxSuggestedRanks = 1024;

class Planner {
 public:
  Planner(const ModelDescription& model, std::span<const Storage> storage, const Cluster& cluster,
          const EngineOptions& options)
      : model_(model),
        storage_(held_storage(storage, cluster, options.precision)),
        cluster_(cluster),
        options_(options) {
    const int64_t context = options.max_model_len.value_or(model.max_positions);
    if (context > model.max_positions) {
      fail("--max-model-len {} is beyond the model's {} positions (max_position_embeddings in config.json)",
           context, model.max_positions);
    }
    wanted_ = {
        context, options.max_num_seqs,
        options.max_num_batched_tokens.value_or(cluster.has_gpus ? kGpuStepTokens : kLeastDefaultStepTokens),
        options.max_num_seqs * ceil_div(context, kPageTokens)};
    least_pages_ =
        ceil_div(options.max_model_len.value_or(std::min(context, kLeastDefaultContext)), kPageTokens);
    weigh_layers();
  }

  Plan plan() const {
    const int64_t memory = cluster_.memory_per_rank.value_or(std::numeric_limits<int64_t>::max());
    std::optional<RankPlan> least_short;  // the fullest rank of the layout that comes closest
    for (const Layout& layout : requested_layouts()) {
      Plan placed = place_within(layout, memory);
      const RankPlan& fullest = fullest_rank(placed);
      if (fullest.total_bytes() <= memory) {
        grow_cache(placed, memory);
        return placed;
      }
      if (!least_short || fullest.total_bytes() < least_short->total_bytes()) least_short = fullest;
    }
    refuse(least_short.value_or(RankPlan()), cluster_.ranks, memory);
  }

 private:
  // The first and last layer carry what lies before and after them.
  void weigh_layers() {
    for (int64_t layer = 0; layer < model_.layer_count(); ++layer) {
      layer_bytes_.push_back(least_pages_ * page_bytes({layer, layer + 1}, Shard()));
    }
    for (size_t id = 0; id < model_.tensors.size(); ++id) {
      const Site site = model_.tensors[id].site;
      const int64_t bytes = slice_bytes(model_.tensors[id], storage_[id], Shard());
      if (site.kind == Site::layer) layer_bytes_[site.layer_index] += bytes;
      if (site.is_in({.is_first = true, .is_last = false})) layer_bytes_.front() += bytes;
      if (site.is_in({.is_first = false, .is_last = true})) layer_bytes_.back() += bytes;
    }
  }

  int64_t page_bytes(Range layers, const Shard& shard) const {
    return kPageTokens * kv_bytes_per_token(model_, layers, shard, options_.precision);
  }

  // Best first: the widest tensor groups that stay inside a node and have a head for every rank.
  std::vector<Layout> possible_layouts(int ranks, int ranks_per_node) const {
    const int64_t heads = Shard().units_of(model_.query_heads).size();
    std::vector<Layout> layouts;
    for (int tp = 1; tp <= ranks; ++tp) {
      if (ranks % tp != 0 || ranks / tp > model_.layer_count()) continue;
      const bool is_preferred = ranks_per_node % tp == 0 && tp <= std::min<int64_t>(heads, kMaxPreferredTp);
      layouts.insert(is_preferred ? layouts.begin() : layouts.end(), {tp, ranks / tp});
    }
    return layouts;
  }

  std::vector<Layout> requested_layouts() const {
    if (options_.dp.value_or(1) != 1) {
      fail("--dp {}: replicas are not supported yet; use --dp 1", options_.dp.value_or(1));
    }
    const int64_t fixed = int64_t{options_.tp.value_or(1)} * options_.pp.value_or(1);
    const bool is_complete = options_.tp && options_.pp;
    if (is_complete ? fixed != cluster_.ranks : cluster_.ranks % fixed != 0) {
      fail("{}{}{} needs {}{}, but the job has {}; change the flags or the number of ranks",
           options_.tp ? fmt::format("--tp {}", *options_.tp) : "", is_complete ? " " : "",
           options_.pp ? fmt::format("--pp {}", *options_.pp) : "", is_complete ? "" : "a multiple of ",
           counted(fixed, "rank"), cluster_.ranks);
    }
    std::vector<Layout> layouts = possible_layouts(cluster_.ranks, cluster_.ranks_per_node);
    std::erase_if(layouts, [&](const Layout& layout) {
      return layout.tp != options_.tp.value_or(layout.tp) || layout.pp != options_.pp.value_or(layout.pp);
    });
    if (layouts.empty()) {
      fail("{} pipeline stages need a layer each, but the model has {}; lower --pp or raise --tp",
           options_.pp.value_or(cluster_.ranks / options_.tp.value_or(1)), model_.layer_count());
    }
    return layouts;
  }

  // With the smallest cache that will do.
  Plan place(const Layout& layout, const Limits& limits) const {
    Plan placed = {layout, limits};
    const std::vector<Range> stages = balance_stages(layer_bytes_, layout.pp);
    for (int index = 0; index < layout.tp * layout.pp; ++index) {
      const int stage = index / layout.tp;
      RankPlan rank = {.rank = index,
                       .stage_index = stage,
                       .stage = {stages[stage], stage == 0, stage == layout.pp - 1},
                       .shard = {index % layout.tp, layout.tp}};
      rank.query_heads = rank.shard.units_of(model_.query_heads);
      rank.kv_heads = rank.shard.units_of(model_.cached_heads[rank.stage.layers.begin]);
      rank.kv_bytes = least_pages_ * page_bytes(rank.stage.layers, rank.shard);
      measure_rank(model_, storage_, limits, cluster_.has_gpus, rank);
      placed.ranks.push_back(std::move(rank));
    }
    return placed;
  }

  // With the longest steps that fit, or else the shortest allowed.
  Plan place_within(const Layout& layout, int64_t memory) const {
    const int64_t shortest = options_.max_num_batched_tokens.value_or(kLeastDefaultStepTokens);
    for (Limits limits = wanted_;; limits.max_step_tokens /= 2) {
      Plan placed = place(layout, limits);
      if (limits.max_step_tokens <= shortest || fullest_rank(placed).total_bytes() <= memory) return placed;
    }
  }

  static const RankPlan& fullest_rank(const Plan& placed) {
    return *std::ranges::max_element(placed.ranks, {}, &RankPlan::total_bytes);
  }

  void grow_cache(Plan& placed, int64_t memory) const {
    Limits& limits = placed.limits;
    for (const RankPlan& rank : placed.ranks) {
      const int64_t page = page_bytes(rank.stage.layers, rank.shard);
      if (page == 0) continue;
      limits.kv_pages = std::min(limits.kv_pages, least_pages_ + ((memory - rank.total_bytes()) / page));
    }
    limits.max_model_len = std::min(limits.max_model_len, limits.kv_pages * kPageTokens);
    for (RankPlan& rank : placed.ranks) {
      rank.kv_bytes = limits.kv_pages * page_bytes(rank.stage.layers, rank.shard);
    }
  }

  std::string suggest_ranks(int too_few, int64_t memory) const {
    // Exact up to 32 ranks, then in steps of about 6%.
    for (int ranks = too_few; ranks <= kMaxSuggestedRanks; ranks += std::max(ranks / 16, 1)) {
      for (const Layout& layout : possible_layouts(ranks, ranks)) {
        if (fullest_rank(place_within(layout, memory)).total_bytes() <= memory) {
          return fmt::format("{} of this size would do (--tp {} --pp {})", counted(ranks, "rank"), layout.tp,
                             layout.pp);
        }
      }
    }
    return fmt::format("not even {} ranks of this size would do", kMaxSuggestedRanks);
  }

  [[noreturn]] void refuse(const RankPlan& fullest, int ranks, int64_t memory) const {
    fail(
        "the model does not fit {} with {} usable each: rank {} is {} short, as it needs {} (weights {}, KV "
        "cache "
        "{} for {} tokens, workspace {}); {}",
        counted(ranks, "rank"), format_bytes(memory), fullest.rank,
        format_bytes(fullest.total_bytes() - memory), format_bytes(fullest.total_bytes()),
        format_bytes(fullest.weight_bytes), format_bytes(fullest.kv_bytes), least_pages_ * kPageTokens,
        format_bytes(fullest.workspace_bytes), suggest_ranks(ranks, memory));
  }

  const ModelDescription& model_;
  std::vector<Storage> storage_;
  const Cluster& cluster_;
  const EngineOptions& options_;
  Limits wanted_;
  int64_t least_pages_ = 0;
  std::vector<int64_t> layer_bytes_;
};

}  // namespace

std::vector<Storage> held_storage(std::span<const Storage> stored, const Cluster& cluster,
                                  Precision precision) {
  std::vector<Storage> held(stored.begin(), stored.end());
  if (cluster.has_gpus && precision == Precision::fast) {
    for (Storage& storage : held) storage.dtype = DType::bf16;
  }
  return held;
}

Plan make_plan(const ModelDescription& model, std::span<const Storage> storage, const Cluster& cluster,
               const EngineOptions& options) {
  return Planner(model, storage, cluster, options).plan();
}

}  // namespace shoal
