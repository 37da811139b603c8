#include "cluster/placement/plan.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "apps/cli/commands.h"
#include "apps/cli/plan_drawing.h"
#include "apps/cli/table.h"
#include "base/units.h"
#include "engine/draft_vocabulary.h"
#include "engine/opened_model.h"

namespace shoal::cli {
namespace {

constexpr size_t kMaxListedLayouts = 8;
constexpr size_t kMaxListedRanks = 64;

// Shards of the form model-00002-of-00010.safetensors go by their numbers, as in "1-5, 10 of 10".
std::string abbreviate(const std::vector<std::string>& files) {
  std::vector<int64_t> numbers;
  int64_t total = 0;
  for (const std::string& file : files) {
    const size_t of = file.rfind("-of-");
    const size_t dash = of == std::string::npos ? of : file.rfind('-', of - 1);
    if (dash == std::string::npos || file.starts_with("rank-")) {
      return fmt::format("{}", fmt::join(files, " "));
    }
    numbers.push_back(std::strtol(&file[dash + 1], nullptr, 10));
    total = std::strtol(&file[of + 4], nullptr, 10);
  }
  return files.empty() ? "-" : fmt::format("{} of {}", as_runs(numbers, ", "), total);
}

std::string_view name_of(Objective objective) {
  return objective == Objective::latency ? "latency" : "throughput";
}

// The first few, but always with the one that generates most.
std::vector<Alternative> listed_alternatives(const Plan& plan) {
  const std::vector<Alternative>& all = plan.alternatives;
  std::vector<Alternative> listed(all.begin(),
                                  all.begin() + std::min<int64_t>(std::ssize(all), kMaxListedLayouts));
  const auto busiest =
      std::ranges::max_element(all, {}, [](const Alternative& it) { return it.prediction.throughput; });
  if (busiest - all.begin() >= std::ssize(listed)) listed.back() = *busiest;
  return listed;
}

std::string list_ranks(const ModelDescription& model, const ClusterSpec& cluster, const Plan& plan) {
  Table table = {{"rank", "node", "replica", "stage", "layers", "heads", "KV heads", "weights", "KV cache",
                  "workspace", "total", "files"}};
  constexpr int64_t kExpertsColumn = 7;
  const auto add_experts = [&](std::string cell) {
    if (model.experts.count > 0) table.back().insert(table.back().begin() + kExpertsColumn, std::move(cell));
  };
  add_experts("experts");
  for (const RankPlan& rank : std::span(plan.ranks).first(std::min(plan.ranks.size(), kMaxListedRanks))) {
    table.push_back(
        {std::to_string(rank.rank), cluster.node_of(rank.rank), std::to_string(rank.replica),
         std::to_string(rank.stage_index), first_to_last(rank.stage.layers), first_to_last(rank.query_heads),
         first_to_last(rank.kv_heads), format_bytes(rank.weight_bytes), format_bytes(rank.kv_bytes),
         format_bytes(rank.workspace_bytes), format_bytes(rank.total_bytes()), abbreviate(rank.files)});
    add_experts(describe_experts(model, rank));
  }
  const size_t unlisted = plan.ranks.size() + 1 - table.size();
  return format_table(table) + (unlisted > 0 ? fmt::format("and {} more; --json lists all\n", unlisted) : "");
}

std::string list_alternatives(const Plan& plan) {
  Table table = {{"tp", "pp", "dp", "first token, s", "decode, tok/s", "full load, tok/s", "context", ""}};
  for (const Alternative& it : listed_alternatives(plan)) {
    std::vector<std::string_view> remarks;
    if (table.size() == 1) remarks.emplace_back("chosen");
    if (it.limits.deals_experts) remarks.emplace_back("whole experts");
    if (!it.has_tensor_groups_inside_nodes) remarks.emplace_back("tensor groups span nodes");
    if (it.is_paged) remarks.emplace_back("paged from disk");
    table.push_back({std::to_string(it.layout.tp), std::to_string(it.layout.pp), std::to_string(it.layout.dp),
                     three_digits(it.prediction.first_token_seconds), three_digits(it.prediction.decode_rate),
                     three_digits(it.prediction.throughput), std::to_string(it.limits.max_model_len),
                     fmt::to_string(fmt::join(remarks, ", "))});
  }
  for (std::vector<std::string>& row : table) {
    if (row.back().empty()) row.pop_back();
  }
  return fmt::format("Predicted speeds, not measured, for prompts of {} tokens and completions of {}:\n\n{}",
                     plan.request.prompt_tokens, plan.request.decode_tokens, format_table(table));
}

// Empty without one.
std::string describe_draft_model(const Plan& plan) {
  const auto holder =
      std::ranges::find_if(plan.ranks, [](const RankPlan& it) { return it.draft.has_value(); });
  if (holder == plan.ranks.end()) return "";
  const DraftFootprint draft = holder->draft.value_or(DraftFootprint());
  return fmt::format(
      "\nThe first rank of each replica also holds the draft model: weights {}, KV cache {}, workspace {}.\n"
      "The sizes above include it. The speeds do not, since its gain depends on how many draft tokens are "
      "accepted.\n"
      "By itself it is predicted to decode {} tok/s, so a draft token costs {:.0f}% of a step.\n",
      format_bytes(draft.weight_bytes), format_bytes(plan.limits.kv_pages * draft.page_bytes),
      format_bytes(draft.workspace_bytes), three_digits(plan.prediction.draft_rate),
      100 * plan.prediction.decode_rate / plan.prediction.draft_rate);
}

std::string as_text(const ModelDescription& model, const ClusterSpec& cluster, const Plan& plan) {
  return fmt::format("{}, for {}\ncontext of {} tokens, KV cache for {}, up to {} at once\n\n{}\n{}",
                     headline(model, cluster, plan), name_of(plan.objective), plan.limits.max_model_len,
                     plan.limits.kv_pages * kPageTokens, counted(plan.limits.max_sequences, "request"),
                     list_ranks(model, cluster, plan), list_alternatives(plan) + describe_draft_model(plan));
}

OrderedJson summarize(const Alternative& it) {
  return {{"tp", it.layout.tp},
          {"pp", it.layout.pp},
          {"dp", it.layout.dp},
          {"enable_expert_parallel", it.limits.deals_experts},
          {"max_model_len", it.limits.max_model_len},
          {"max_num_seqs", it.limits.max_sequences},
          {"max_num_batched_tokens", it.limits.max_step_tokens},
          {"kv_tokens", it.limits.kv_pages * kPageTokens},
          {"tensor_groups_inside_nodes", it.has_tensor_groups_inside_nodes},
          {"paged", it.is_paged},
          {"predicted",
           {{"first_token_seconds", it.prediction.first_token_seconds},
            {"decode_tokens_per_second", it.prediction.decode_rate},
            {"full_load_tokens_per_second", it.prediction.throughput}}}};
}

std::string as_json(const ClusterSpec& cluster, const Plan& plan) {
  OrderedJson json = {{"format_version", 1},
                      {"optimize", name_of(plan.objective)},
                      {"input_len", plan.request.prompt_tokens},
                      {"output_len", plan.request.decode_tokens}};
  json.update(summarize(plan));
  if (plan.prediction.draft_rate > 0) {
    json["predicted"]["draft_tokens_per_second"] = plan.prediction.draft_rate;
  }
  for (const Alternative& it : plan.alternatives) json["alternatives"].push_back(summarize(it));
  const auto half_open = [](Range range) { return OrderedJson{{"begin", range.begin}, {"end", range.end}}; };
  for (const RankPlan& rank : plan.ranks) {
    json["ranks"].push_back({{"rank", rank.rank},
                             {"node", cluster.node_of(rank.rank)},
                             {"replica", rank.replica},
                             {"stage", rank.stage_index},
                             {"layers", half_open(rank.stage.layers)},
                             {"heads", half_open(rank.query_heads)},
                             {"kv_heads", half_open(rank.kv_heads)},
                             {"weight_bytes", rank.weight_bytes},
                             {"kv_bytes", rank.kv_bytes},
                             {"workspace_bytes", rank.workspace_bytes},
                             {"total_bytes", rank.total_bytes()},
                             {"files", rank.files}});
    if (!rank.experts.empty()) {
      json["ranks"].back().update(
          {{"experts", half_open(rank.experts)}, {"expert_width", half_open(rank.expert_width)}});
    }
    if (!rank.draft) continue;
    json["ranks"].back()["draft_model"] = {{"weight_bytes", rank.draft->weight_bytes},
                                           {"kv_bytes", plan.limits.kv_pages * rank.draft->page_bytes},
                                           {"workspace_bytes", rank.draft->workspace_bytes}};
  }
  return to_text(json, 2) + "\n";
}

// A pre-split checkpoint says how many ranks it wants.
ClusterSpec describe_cluster(const ShowPlan& command, const Checkpoint& checkpoint) {
  EngineOptions flags = command.engine;
  if (const std::optional<SplitManifest>& split = checkpoint.split()) {
    flags.tp = split->division.tp();
    flags.pp = split->division.pp();
  }
  return command.cluster.describe(flags);
}

}  // namespace

int ShowPlan::run(Job& job) const {
  job.on_rank_zero([&] {
    if (json && svg == "-") fail("--json and --svg both want standard output; give --svg a file");
  });
  std::optional<ClusterSpec> own_ranks;
  if (job.size() > 1 && cluster.empty()) own_ranks = Hardware::choose(job, engine).cluster;
  job.on_rank_zero([&] {
    const OpenedModel opened(engine);
    require_same_tokens(opened);
    const ModelDescription& model = opened.model->description();
    const ClusterSpec target = own_ranks ? *own_ranks : describe_cluster(*this, opened.checkpoint);
    const Plan plan = opened.place_on(target, engine, request);
    if (svg == "-") {
      File::standard_output().write(draw_plan(model, target, plan));
      return;
    }
    if (svg) replace_file(*svg, draw_plan(model, target, plan));
    File::standard_output().write(json ? as_json(target, plan) : as_text(model, target, plan));
  });
  return 0;
}

}  // namespace shoal::cli
