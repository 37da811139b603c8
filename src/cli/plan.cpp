#include "plan/plan.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "checkpoint/inventory.h"
#include "cli/commands.h"
#include "cli/table.h"
#include "core/error.h"
#include "core/units.h"
#include "models/model.h"

namespace shoal::cli {
namespace {

Cluster cluster_of(const ShowPlan& command) {
  const int64_t implied = int64_t{command.engine.tp.value_or(1)} * command.engine.pp.value_or(1);
  const int ranks = command.ranks.value_or(std::min<int64_t>(implied, kMaxRanks));
  Cluster cluster = {
      .ranks = ranks, .ranks_per_node = ranks, .has_gpus = command.engine.device == DeviceChoice::cuda};
  if (command.memory) {
    const int64_t bytes = blaming("--memory", [&] { return parse_bytes(*command.memory); });
    cluster.memory_per_rank =
        std::llround(static_cast<double>(bytes) * command.engine.gpu_memory_utilization);
  }
  return cluster;
}

std::string first_to_last(Range range) {
  if (range.empty()) return "none";
  return range.size() == 1 ? std::to_string(range.begin) : fmt::format("{}-{}", range.begin, range.end - 1);
}

// Shards of the form model-00002-of-00010.safetensors go by their numbers, as in "1-5, 10 of 10".
std::string abbreviate(const std::vector<std::string>& files) {
  std::vector<Range> runs;
  int64_t total = 0;
  for (const std::string& file : files) {
    const size_t of = file.rfind("-of-");
    const size_t dash = of == std::string::npos ? of : file.rfind('-', of - 1);
    if (dash == std::string::npos) return fmt::format("{}", fmt::join(files, " "));
    const int64_t number = std::strtol(&file[dash + 1], nullptr, 10);
    total = std::strtol(&file[of + 4], nullptr, 10);
    if (runs.empty() || runs.back().end != number) runs.push_back({number, number});
    ++runs.back().end;
  }
  std::vector<std::string> parts(runs.size());
  std::ranges::transform(runs, parts.begin(), first_to_last);
  return files.empty() ? "-" : fmt::format("{} of {}", fmt::join(parts, ", "), total);
}

std::string as_text(const ModelDescription& model, const Plan& plan) {
  Table table = {
      {"rank", "stage", "layers", "heads", "KV heads", "weights", "KV cache", "workspace", "total", "files"}};
  for (const RankPlan& rank : plan.ranks) {
    table.push_back({std::to_string(rank.rank), std::to_string(rank.stage_index),
                     first_to_last(rank.stage.layers), first_to_last(rank.query_heads),
                     first_to_last(rank.kv_heads), format_bytes(rank.weight_bytes),
                     format_bytes(rank.kv_bytes), format_bytes(rank.workspace_bytes),
                     format_bytes(rank.total_bytes()), abbreviate(rank.files)});
  }
  return fmt::format("{} on {}: --tp {} --pp {}\ncontext of {} tokens, KV cache for {}\n\n{}", model.family,
                     counted(std::ssize(plan.ranks), "rank"), plan.layout.tp, plan.layout.pp,
                     plan.limits.max_model_len, plan.limits.kv_pages * kPageTokens, format_table(table));
}

std::string as_json(const Plan& plan) {
  OrderedJson json = {{"format_version", 1},
                      {"tp", plan.layout.tp},
                      {"pp", plan.layout.pp},
                      {"dp", plan.layout.dp},
                      {"max_model_len", plan.limits.max_model_len},
                      {"max_num_batched_tokens", plan.limits.max_step_tokens},
                      {"kv_tokens", plan.limits.kv_pages * kPageTokens}};
  const auto half_open = [](Range range) { return OrderedJson{{"begin", range.begin}, {"end", range.end}}; };
  for (const RankPlan& rank : plan.ranks) {
    json["ranks"].push_back({{"rank", rank.rank},
                             {"stage", rank.stage_index},
                             {"layers", half_open(rank.stage.layers)},
                             {"heads", half_open(rank.query_heads)},
                             {"kv_heads", half_open(rank.kv_heads)},
                             {"weight_bytes", rank.weight_bytes},
                             {"kv_bytes", rank.kv_bytes},
                             {"workspace_bytes", rank.workspace_bytes},
                             {"total_bytes", rank.total_bytes()},
                             {"files", rank.files}});
  }
  return to_text(json, 2) + "\n";
}

}  // namespace

int ShowPlan::run(Job& job) const {
  job.on_rank_zero([&] {
    const Checkpoint checkpoint(engine.model);
    const std::unique_ptr<Model> model =
        describe_model({checkpoint.config(), checkpoint.folder(), engine.max_crops});
    const Inventory inventory = take_inventory(checkpoint, model->description().tensors, engine.quantize);
    require_complete(checkpoint, inventory);
    const Plan plan = make_plan(model->description(), inventory.storage, cluster_of(*this), engine);
    File::standard_output().write(json ? as_json(plan) : as_text(model->description(), plan));
  });
  return 0;
}

}  // namespace shoal::cli
