#include "cluster/placement/planner.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "base/units.h"
#include "cluster/placement/default_limits.h"
#include "cluster/placement/placement.h"
#include "cluster/placement/speed.h"
#include "device/paged_batch.h"

namespace shoal {
namespace {

constexpr int kMaxSuggestedRanks = 1024;
constexpr int kUsualTp = 8;
// A rank that pages needs the rest of its memory for the pages.
constexpr double kMaxUnpagedPart = 0.75;

// Those with a layer for every stage that agree with the flags.
std::vector<Layout> possible_layouts(const ModelDescription& model, int ranks, const EngineOptions& flags) {
  std::vector<Layout> layouts;
  for (int tp = 1; tp <= ranks; ++tp) {
    if (ranks % tp != 0 || tp != flags.tp.value_or(tp)) continue;
    for (int pp = 1; pp <= model.layer_count(); ++pp) {
      const int dp = ranks / tp / pp;
      if (tp * pp * dp == ranks && pp == flags.pp.value_or(pp) && dp == flags.dp.value_or(dp)) {
        layouts.push_back({tp, pp, dp});
      }
    }
  }
  return layouts;
}

void require_matching_ranks(const EngineOptions& flags, int ranks) {
  std::string given;
  int64_t product = 1;
  for (const auto& [name, count] : {std::pair{"tp", flags.tp}, {"pp", flags.pp}, {"dp", flags.dp}}) {
    if (count) given += fmt::format("--{} {} ", name, *count);
    product *= count.value_or(1);
  }
  const bool is_complete = flags.tp && flags.pp && flags.dp;
  if (is_complete ? product == ranks : ranks % product == 0) return;
  const bool leaves_only_replicas = flags.tp && flags.pp && ranks < product;
  fail("{}needs {}{}, but the job has {}; change the flags or the number of ranks", given,
       is_complete || leaves_only_replicas ? "" : "a multiple of ", counted(product, "rank"), ranks);
}

void adopt_division(const Division& division, int ranks, EngineOptions& flags) {
  const std::string split =
      fmt::format("the checkpoint is pre-split for --tp {} --pp {}", division.tp(), division.pp());
  if (flags.tp.value_or(division.tp()) != division.tp() ||
      flags.pp.value_or(division.pp()) != division.pp()) {
    fail("{}; leave those flags out, or convert the original again", split);
  }
  if (flags.reproducible && division.tp() > 1 && !division.has_whole_segments) {
    fail("{}, at places that --reproducible cannot use; convert the original again with --reproducible",
         split);
  }
  if (ranks % division.ranks() != 0) {
    fail("{}, so it needs {} or a multiple, but the job has {}", split, counted(division.ranks(), "rank"),
         ranks);
  }
  flags.tp = division.tp();
  flags.pp = division.pp();
}

// Empty if experts may be split by width.
std::string_view reason_for_whole_experts(const PlannedModel& model, const EngineOptions& flags) {
  if (flags.reproducible) return "--reproducible needs them whole";
  for (size_t id = 0; id < model.storage.size(); ++id) {
    if (model.storage[id].is_reordered() && model.description.tensors[id].site.is_in_expert()) {
      return "their weights are in activation order";
    }
  }
  return {};
}

// Each is whether they are dealt out whole.
std::vector<bool> ways_to_divide_experts(const PlannedModel& model, const EngineOptions& flags, int tp) {
  const std::optional<bool> wanted = flags.enable_expert_parallel;
  if (model.description.experts.count == 0 || tp == 1) return {false};
  if (model.division) {
    const bool is_dealt = model.division->deals_experts;
    if (wanted.value_or(is_dealt) == is_dealt) return {is_dealt};
    fail(
        "the checkpoint is pre-split with its experts {}; leave --{}enable-expert-parallel out, or convert "
        "the original again",
        is_dealt ? "whole" : "split by width", is_dealt ? "no-" : "");
  }
  if (const std::string_view reason = reason_for_whole_experts(model, flags); !reason.empty()) {
    if (wanted == false) {
      fail("experts cannot be split by width, since {}; leave --no-enable-expert-parallel out", reason);
    }
    return {true};
  }
  return wanted ? std::vector{*wanted} : std::vector{true, false};
}

class Planner {
 public:
  Planner(const PlannedModel& model, const ClusterSpec& cluster, const EngineOptions& options,
          const TypicalRequest& request)
      : model_(model),
        cluster_(cluster),
        options_(options),
        request_(request),
        defaults_(model, cluster.has_gpus, options),
        bounds_(defaults_.bounds()),
        memory_(model, cluster.has_gpus, options.precision),
        placer_(model, memory_, cluster, bounds_) {}

  Plan plan() const {
    std::vector<Placement> placements;
    for (const Layout& layout : requested_layouts()) {
      for (const Limits& limits : usual_limits(layout)) placements.push_back(place(layout, limits));
    }
    std::vector<Candidate> candidates = rate(placements, /*may_page=*/false);
    if (candidates.empty() && options_.allow_paging) candidates = rate(placements, /*may_page=*/true);
    if (candidates.empty()) refuse(placements);

    const Objective objective = options_.optimize.value_or(Objective::latency);
    std::ranges::stable_sort(candidates, {},
                             [&](const Candidate& it) { return demerits(it.rated, objective); });
    Plan plan = spell_out(candidates.front());
    plan.objective = objective;
    plan.request = request_;
    for (const Candidate& candidate : candidates) plan.alternatives.push_back(candidate.rated);
    return plan;
  }

 private:
  struct Candidate {
    const Placement* placement;
    Alternative rated;
  };

  std::vector<Layout> requested_layouts() const {
    EngineOptions flags = options_;
    if (model_.division) adopt_division(*model_.division, cluster_.size(), flags);
    require_matching_ranks(flags, cluster_.size());
    std::vector<Layout> layouts = possible_layouts(model_.description, cluster_.size(), flags);
    if (layouts.empty()) {
      fail("{} pipeline stages need a layer each, but the model has {}; lower --pp or raise --tp",
           flags.pp.value_or(cluster_.size() / flags.tp.value_or(1) / flags.dp.value_or(1)),
           model_.description.layer_count());
    }
    return layouts;
  }

  // One for each way in which the layout may divide experts.
  std::vector<Limits> usual_limits(const Layout& layout) const {
    std::vector<Limits> all;
    for (const bool deals_experts : ways_to_divide_experts(model_, options_, layout.tp)) {
      all.emplace_back(defaults_.usual(layout.pp)).deals_experts = deals_experts;
    }
    return all;
  }

  Placement place(const Layout& layout, const Limits& usual_limits) const {
    Placement usual = placer_.place(layout, usual_limits);
    if (placer_.worst_shortage(usual).bytes > 0) return usual;
    return placer_.place(layout, defaults_.grown(layout, usual.limits, [&](const Limits& limits) -> int64_t {
      const Placement tried = placer_.place(layout, limits);
      const bool fits =
          tried.limits.max_step_tokens == limits.max_step_tokens && placer_.worst_shortage(tried).bytes <= 0;
      return fits ? most_pages(tried) : 0;
    }));
  }

  std::vector<Candidate> rate(const std::vector<Placement>& placements, bool may_page) const {
    std::vector<Candidate> candidates;
    for (const Placement& placement : placements) {
      if (may_page ? !can_page(placement) : placer_.worst_shortage(placement).bytes > 0) continue;
      Alternative rated = {.layout = placement.layout, .limits = placement.limits, .is_paged = may_page};
      if (!may_page) rated.limits.kv_pages = most_pages(placement);
      rated.limits.max_model_len = std::min(rated.limits.max_model_len, rated.limits.kv_pages * kPageTokens);
      // Not the layout's own default, which would favour stages just for having more requests.
      const int64_t sequences = options_.max_num_seqs.value_or(rated.limits.max_decodes());
      predict_speed(model_.description, cluster_, placer_, placement, request_, sequences, rated);
      candidates.push_back({&placement, rated});
    }
    return candidates;
  }

  // Replicas that page would only fight over the disk.
  bool can_page(const Placement& placement) const {
    const bool is_dp_given = options_.dp || model_.division || (options_.tp && options_.pp);
    if (cluster_.has_gpus || (placement.layout.dp > 1 && !is_dp_given)) return false;
    for (int seat = 0; seat < cluster_.size(); ++seat) {
      const Footprint& footprint = placement.footprint(seat);
      const int64_t unpaged = footprint.bytes_with(bounds_.least_pages) - footprint.mapped_bytes;
      if (unpaged > usable_part(placer_.processor_at(seat).memory, kMaxUnpagedPart)) return false;
    }
    return true;
  }

  int64_t most_pages(const Placement& placement) const {
    int64_t pages = defaults_.ample_pages(placement.limits);
    for (int seat = 0; seat < cluster_.size(); ++seat) {
      const Footprint& footprint = placement.footprint(seat);
      const int64_t page_bytes = footprint.page_bytes + footprint.record_bytes;
      if (page_bytes == 0) continue;
      pages = std::min(pages, (placer_.processor_at(seat).memory - footprint.bytes_with(0)) / page_bytes);
    }
    return pages;
  }

  // The least is best.
  std::tuple<bool, bool, double, double> demerits(const Alternative& rated, Objective objective) const {
    const double seconds = rated.prediction.first_token_seconds +
                           (static_cast<double>(request_.decode_tokens - 1) / rated.prediction.decode_rate);
    const double slowness = -rated.prediction.throughput;
    const bool is_for_latency = objective == Objective::latency;
    // Assumed links say too little to risk an all-reduce on them.
    return {!rated.has_tensor_groups_inside_nodes && !cluster_.between_nodes.is_measured,
            rated.limits.max_model_len < defaults_.context(), is_for_latency ? seconds : slowness,
            is_for_latency ? slowness : seconds};
  }

  Plan spell_out(const Candidate& chosen) const {
    const Placement& placement = *chosen.placement;
    const int places = placement.layout.tp * placement.layout.pp;
    Plan plan = {chosen.rated};
    plan.ranks.resize(cluster_.size());
    for (const auto& replica : placement.replicas) plan.replicas.push_back(replica->division);
    for (int seat = 0; seat < cluster_.size(); ++seat) {
      RankPlan& rank = plan.ranks[placer_.rank_at(seat)];
      const int replica = seat / places;
      const bool is_repeated = replica > 0 && placement.replicas[replica] == placement.replicas[replica - 1];
      rank = is_repeated ? plan.ranks[placer_.rank_at(seat - places)]
                         : plan_place(*placement.replicas[replica], seat % places, plan.limits);
      rank.rank = placer_.rank_at(seat);
      rank.replica = replica;
    }
    return plan;
  }

  RankPlan plan_place(const Replica& replica, int place, const Limits& limits) const {
    RankPlan rank = {replica.footprints[place]};
    rank.stage_index = place / replica.division.tp();
    rank.stage = replica.division.stage_of(place);
    rank.shard = replica.division.shard_of(place);
    rank.query_heads = rank.shard.units_of(model_.description.query_heads);
    for (int64_t layer = rank.stage.layers.begin; layer < rank.stage.layers.end; ++layer) {
      const Partition& heads = model_.description.layers[layer].cached_heads;
      if (heads.size > 0) rank.kv_heads = rank.shard.units_of(heads);
    }
    if (const ExpertCounts& experts = model_.description.experts; rank.expert_bytes > 0) {
      rank.experts = rank.shard.experts_of(experts.count);
      rank.expert_width = (rank.shard.deals_experts ? Shard() : rank.shard).share_of(experts.width);
    }
    rank.kv_bytes = (limits.kv_pages * rank.page_bytes) + rank.state_bytes;
    rank.workspace_bytes += limits.kv_pages * rank.record_bytes;
    rank.files = model_.division ? std::vector{replica.division.file_of(place)}
                                 : memory_.files_of(rank.stage, rank.shard);
    return rank;
  }

  std::string suggest_ranks(int64_t memory, const std::string& size) const {
    const PlannedModel undivided = {model_.description, model_.storage, model_.dry_run};
    // Exact up to 32 ranks, then in steps of about 6%.
    for (int ranks = cluster_.size(); ranks <= kMaxSuggestedRanks; ranks += std::max(ranks / 16, 1)) {
      const ClusterSpec larger = ClusterSpec::uniform(cluster_.has_gpus, ranks, 1, memory, 1);
      const Placer placer(undivided, memory_, larger, bounds_);
      std::vector<Layout> layouts = possible_layouts(model_.description, ranks, {.dp = 1});
      std::ranges::stable_sort(layouts, {}, [](const Layout& it) { return std::abs(it.tp - kUsualTp); });
      for (const Layout& layout : layouts) {
        const auto fits = [&](const Limits& it) {
          return placer.worst_shortage(placer.place(layout, it)).bytes <= 0;
        };
        if (std::ranges::none_of(usual_limits(layout), fits)) continue;
        return fmt::format("{} {} would do (--tp {} --pp {})", counted(ranks, "rank"), size, layout.tp,
                           layout.pp);
      }
    }
    return fmt::format("not even {} ranks {} would do", std::max(kMaxSuggestedRanks, cluster_.size()), size);
  }

  static std::string advise_on_draft_model(const Footprint& needs, int64_t pages) {
    if (!needs.draft) return "";
    return fmt::format("; --draft-model takes {} of that rank", format_bytes(needs.draft->bytes_with(pages)));
  }

  std::string advise_on_images(const Footprint& needs, const Shortage& shortage) const {
    const std::string& flag = model_.description.image_limit_flag;
    return flag.empty() || needs.workspace_bytes < shortage.bytes
               ? ""
               : fmt::format("; a lower {} may do too", flag);
  }

  // Up to half of what the limit leaves is kept for requests, and a limit that is far too low leaves nothing.
  static std::string advise_on_ulimit(const Processor& processor, const Shortage& shortage) {
    constexpr int64_t kForThreads = int64_t{512} << 20;
    const int64_t extra = shortage.bytes + std::min(shortage.bytes, int64_t{2} << 30) +
                          (processor.memory == 0 ? kForThreads : 0);
    const int64_t enough = round_up(processor.ulimit_bytes + extra, int64_t{64} << 20) + (int64_t{64} << 20);
    return fmt::format("`ulimit -{0}` allows a rank {1}, and `ulimit -{0} {2}` ({3}) would do",
                       processor.ulimit_option, format_bytes(processor.ulimit_bytes), enough >> 10,
                       format_bytes(enough));
  }

  std::string advise_on_paging() const {
    if (cluster_.has_gpus) return options_.allow_paging ? "; --allow-paging is for CPUs only" : "";
    return options_.allow_paging
               ? "; too much of it is copied for --allow-paging, which `shoal convert` cures"
               : "; or --allow-paging reads the weights from disk at every step";
  }

  [[noreturn]] void refuse(const std::vector<Placement>& placements) const {
    const Placement& closest = *std::ranges::min_element(
        placements, {}, [&](const Placement& it) { return placer_.worst_shortage(it).bytes; });
    const Shortage shortage = placer_.worst_shortage(closest);
    const Footprint& needs = closest.footprint(shortage.seat);
    const Processor& processor = placer_.processor_at(shortage.seat);
    const int64_t memory = processor.memory;
    const auto [least, most] = std::ranges::minmax(cluster_.ranks, {}, &Processor::memory);
    const bool are_equal = format_bytes(least.memory) == format_bytes(most.memory);
    const std::string size =
        are_equal ? "of this size" : fmt::format("with {} usable each", format_bytes(memory));
    const std::string range =
        are_equal ? format_bytes(memory) : format_bytes(least.memory) + " to " + format_bytes(most.memory);
    const int64_t pages = bounds_.least_pages;
    const std::string advice =
        processor.ulimit_bytes > 0
            ? advise_on_ulimit(processor, shortage) + advise_on_images(needs, shortage)
            : suggest_ranks(memory, size) + advise_on_images(needs, shortage) + advise_on_paging();
    fail(
        "the model does not fit {} with {} usable each: rank {} is {} short, as it needs {} (weights {}, "
        "KV cache {} for {} tokens, workspace {}); {}",
        counted(cluster_.size(), "rank"), range, placer_.rank_at(shortage.seat), format_bytes(shortage.bytes),
        format_bytes(needs.bytes_with(pages)), format_bytes(needs.weight_bytes),
        format_bytes((pages * needs.page_bytes) + needs.state_bytes), pages * kPageTokens,
        format_bytes(needs.workspace_bytes), advice + advise_on_draft_model(needs, pages));
  }

  const PlannedModel& model_;
  const ClusterSpec& cluster_;
  const EngineOptions& options_;
  TypicalRequest request_;
  DefaultLimits defaults_;
  Placer::Bounds bounds_;
  MemoryModel memory_;
  Placer placer_;
};

}  // namespace

Plan make_plan(const PlannedModel& model, const ClusterSpec& cluster, const EngineOptions& options,
               const TypicalRequest& request) {
  return Planner(model, cluster, options, request).plan();
}

}  // namespace shoal
