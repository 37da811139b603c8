#include "apps/bench/results.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "base/statistics.h"
#include "base/version.h"

namespace shoal::timing {
namespace {

constexpr int kBenchFormatVersion = 1;

// What a step of decoding would take at the speed of memory, by its tokens.
using SecondsAtBandwidth = std::function<double(double tokens)>;

// The bytes of weights that a step reads, on average over the replicas.
double bytes_per_step(const Session& session, double tokens) {
  double bytes = 0;
  for (const RankPlan& rank : session.plan().ranks) bytes += rank.bytes_read(session.model().experts, tokens);
  return bytes / session.plan().layout.dp;
}

// The load of the busiest rank's experts over the mean of its tensor-parallel group.
double expert_imbalance(const Plan& plan, const OrderedJson& ranks) {
  std::map<std::pair<int, int>, std::vector<double>> groups;
  for (const RankPlan& rank : plan.ranks) {
    groups[{rank.replica, rank.stage_index}].push_back(ranks[rank.rank]["expert_load"]);
  }
  double worst = 1;
  for (const auto& [place, loads] : groups) {
    const double sum = std::reduce(loads.begin(), loads.end());
    if (sum > 0) worst = std::max(worst, std::ranges::max(loads) * plan.layout.tp / sum);
  }
  return worst;
}

// Ranks that take turns on a core or a GPU say nothing about scaling.
bool is_oversubscribed(const Hardware& hardware, const OrderedJson& ranks) {
  for (int rank = 0; rank < hardware.cluster.size(); ++rank) {
    const bool shares = hardware.gpu != nullptr ? count_users(hardware.gpus, hardware.gpus[rank]) > 1
                                                : cpu_share(hardware.resources, rank) <
                                                      0.99 * ranks[rank]["threads"].get<double>();
    if (shares) return true;
  }
  return false;
}

OrderedJson describe_round(const Round& round, const SecondsAtBandwidth& step_seconds_at_bandwidth) {
  const auto steps = static_cast<double>(round.decode_steps);
  const double step_tokens = static_cast<double>(round.decode_tokens) / std::max(steps, 1.0);
  return {{"prompt_tokens", round.prompt_tokens},
          {"generated_tokens", round.generated_tokens},
          {"seconds", round.prefill_seconds + round.decode_seconds},
          {"prefill_tokens_per_second", round.prefill_rate()},
          {"decode_tokens_per_second", round.decode_rate()},
          {"generated_tokens_per_second", round.total_rate()},
          {"bandwidth_share", steps * step_seconds_at_bandwidth(step_tokens) / round.decode_seconds},
          {"guesses", round.draft_tokens},
          {"right_guesses", round.accepted_tokens}};
}

OrderedJson describe_case(const Case& timed, const SecondsAtBandwidth& step_seconds_at_bandwidth) {
  const auto or_null = [](std::optional<int64_t> value) {
    return value ? OrderedJson(*value) : OrderedJson();
  };
  OrderedJson json = {{"input_len", or_null(timed.input_len)},
                      {"output_len", or_null(timed.output_len)},
                      {"batch_size", timed.batch_size}};
  OrderedJson rounds;
  for (const Round& round : timed.rounds) rounds.push_back(describe_round(round, step_seconds_at_bandwidth));
  for (const auto& figure : rounds.front().items()) {
    std::vector<double> values;
    for (const OrderedJson& round : rounds) values.push_back(round[figure.key()]);
    std::erase_if(values, [](double value) { return std::isnan(value); });
    const double median = quantile(values, 0.5);
    json[figure.key()] =
        figure.value().is_number_integer() ? OrderedJson(std::llround(median)) : OrderedJson(median);
  }
  const auto pooled = [&](std::vector<double> Round::* seconds) {
    std::vector<double> all;
    for (const Round& round : timed.rounds) {
      all.insert(all.end(), (round.*seconds).begin(), (round.*seconds).end());
    }
    return percentiles_of(all);
  };
  json["first_token_seconds"] = pooled(&Round::first_token_seconds);
  json["token_gap_seconds"] = pooled(&Round::token_gap_seconds);
  json["request_seconds"] = pooled(&Round::request_seconds);
  json["rounds"] = rounds;
  return json;
}

}  // namespace

OrderedJson describe_results(const Session& session, std::span<const Case> cases, OrderedJson ranks,
                             std::span<const double> bandwidths) {
  const Plan& plan = session.plan();
  const EngineOptions& options = session.options();
  double load_seconds = 0;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    ranks[rank]["memory_gb_per_s"] = bandwidths[rank] / 1e9;
    load_seconds = std::max<double>(load_seconds, ranks[rank]["load_seconds"]);
  }
  const double bandwidth = std::accumulate(bandwidths.begin(), bandwidths.end(), 0.0);
  OrderedJson json = {{"format_version", kBenchFormatVersion},
                      {"shoal_version", version()},
                      {"model", options.model},
                      {"device", session.device_description()},
                      {"hardware", session.hardware_description()},
                      {"precision", options.precision == Precision::f32 ? "f32" : "fast"},
                      {"tp", plan.layout.tp},
                      {"pp", plan.layout.pp},
                      {"dp", plan.layout.dp},
                      {"oversubscribed", is_oversubscribed(session.hardware(), ranks)},
                      {"reproducible", options.reproducible},
                      {"speculate", plan.limits.max_draft_tokens},
                      {"prefix_caching", options.enable_prefix_caching},
                      {"load_seconds", load_seconds},
                      {"memory_gb_per_s", bandwidth / 1e9},
                      {"ranks", std::move(ranks)}};
  if (session.model().experts.count > 0) {
    json["enable_expert_parallel"] = plan.limits.deals_experts;
    json["expert_imbalance"] = expert_imbalance(plan, json["ranks"]);
  }
  if (options.draft_model) json["draft_model"] = *options.draft_model;
  if (const auto& fallbacks = session.kernel_report().fallbacks; !fallbacks.empty()) {
    json["self_check_fallbacks"] = fallbacks;
  }
  for (const Case& timed : cases) {
    json["cases"].push_back(
        describe_case(timed, [&](double tokens) { return bytes_per_step(session, tokens) / bandwidth; }));
  }
  return json;
}

}  // namespace shoal::timing
