#include "apps/bench/results.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <numeric>

#include "base/statistics.h"
#include "base/version.h"

namespace shoal::timing {
namespace {

constexpr int kBenchFormatVersion = 1;

// The bytes of weights that a step reads, on average over the replicas.
double bytes_per_step(const Plan& plan) {
  double bytes = 0;
  for (const RankPlan& rank : plan.ranks) bytes += static_cast<double>(rank.streamed_bytes);
  return bytes / plan.layout.dp;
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

OrderedJson describe_round(const Round& round, double step_seconds_at_bandwidth) {
  return {{"prompt_tokens", round.prompt_tokens},
          {"generated_tokens", round.generated_tokens},
          {"seconds", round.prefill_seconds + round.decode_seconds},
          {"prefill_tokens_per_second", round.prefill_rate()},
          {"decode_tokens_per_second", round.decode_rate()},
          {"generated_tokens_per_second", round.total_rate()},
          {"bandwidth_share",
           static_cast<double>(round.decode_steps) * step_seconds_at_bandwidth / round.decode_seconds},
          {"guesses", round.draft_tokens},
          {"right_guesses", round.accepted_tokens}};
}

OrderedJson describe_case(const Case& timed, double step_seconds_at_bandwidth) {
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
  if (options.draft_model) json["draft_model"] = *options.draft_model;
  if (const auto& fallbacks = session.kernel_report().fallbacks; !fallbacks.empty()) {
    json["self_check_fallbacks"] = fallbacks;
  }
  for (const Case& timed : cases) {
    json["cases"].push_back(describe_case(timed, bytes_per_step(plan) / bandwidth));
  }
  return json;
}

}  // namespace shoal::timing
