// gpu-model-bench MODEL [--enforce-eager]: the whole engine on GPUs, alone or under a launcher. The targets
// are for Molmo-72B in nf4 on one H100.

#include <fmt/format.h>

#include <cmath>

#include "apps/bench/round.h"
#include "base/units.h"
#include "engine/session.h"
#include "figures.h"

namespace shoal::bench {
namespace {

constexpr double kMemoryTolerance = 0.03;

constexpr int64_t kTargetLayers = 80;

struct Workload {
  std::string label;
  int64_t requests = 1;
  int64_t prompt_tokens = 0;
  int64_t decode_tokens = 0;  // after the first; if 0, the prompt is timed
  double target = 0;
  std::vector<double> rates;
};

std::vector<Workload> workloads_for(const Limits& limits) {
  const int64_t decoded = is_rehearsal() ? 2 : 64;
  const int64_t short_prompt = is_rehearsal() ? 4 : 128;
  const int64_t long_prompt = std::min<int64_t>(is_rehearsal() ? 130 : 2048, limits.max_model_len - 1);
  // What the whole model gets on an H100. Fewer layers would leave room for more.
  const int64_t load = std::min<int64_t>(is_rehearsal() ? 5 : 64, limits.max_sequences);
  return {{"decode, batch 1", 1, short_prompt, decoded, 70},
          {"decode, batch 16", is_rehearsal() ? 2 : 16, short_prompt, decoded},
          {fmt::format("decode, batch {}", load), load, short_prompt, decoded, 1650},
          {fmt::format("prefill of {}", short_prompt), 1, short_prompt, 0, 2000},
          {fmt::format("prefill of {}", long_prompt), 1, long_prompt, 0, 4500}};
}

void measure(const Session& session, Coordinator& coordinator) {
  const int rounds = is_rehearsal() ? 1 : 5;
  const Limits& limits = session.plan().limits;
  std::vector<Workload> workloads = workloads_for(limits);
  // The first round warms up, and captures the graphs.
  for (int round = is_rehearsal() ? 1 : 0; round <= rounds; ++round) {
    for (Workload& it : workloads) {
      const timing::Round timed =
          timing::run_round(timing::random_requests(it.requests, it.prompt_tokens, it.decode_tokens + 1),
                            it.requests, session.frontend(), coordinator);
      if (round > 0) it.rates.push_back(it.decode_tokens > 0 ? timed.decode_rate() : timed.prefill_rate());
    }
  }
  const int64_t layers = session.model().layer_count();
  const bool is_whole = layers == kTargetLayers;
  fmt::print("tok/s in all, {}; medians of {}, with up to {} and {} tokens in a step\n",
             is_whole ? counted(layers, "layer") : fmt::format("ONLY {} OF {} LAYERS", layers, kTargetLayers),
             counted(rounds, "round"), counted(limits.max_sequences, "request"), limits.max_step_tokens);
  for (const Workload& it : workloads) {
    print_row(it.label, it.rates, is_whole && it.target > 0 ? std::optional(it.target) : std::nullopt);
  }
  if (is_whole) return;
  fmt::print(
      "an estimate for {} layers, which is low, since it repeats the head and the sampling with the "
      "layers:\n",
      kTargetLayers);
  for (const Workload& it : workloads) {
    fmt::print("{:<30}{:>9}{}\n", it.label,
               figure(median(it.rates) * static_cast<double>(layers) / kTargetLayers, 0),
               it.target > 0 ? fmt::format("   target {}", it.target) : "");
  }
}

void print_tuning(const check::TuningTable& table) {
  fmt::print("tuning table, in microseconds; * marks the choice{}\n",
             table.empty() ? ": nothing was tuned" : "");
  for (const auto& [name, knob] : table) {
    fmt::print("{:<28}", name);
    for (const auto& [option, time] : knob.microseconds) {
      fmt::print("  {}{}: {}", option == knob.choice ? "*" : "", option, figure(time, 1));
    }
    fmt::print("\n");
  }
  std::fflush(stdout);
}

void print_memory(const Plan& plan, const std::vector<int64_t>& used_bytes) {
  for (const RankPlan& rank : plan.ranks) {
    const auto used = static_cast<double>(used_bytes[rank.rank]);
    const double excess = (used / static_cast<double>(rank.total_bytes())) - 1;
    fmt::print("rank {}: {} GB of GPU memory, {}% over its plan", rank.rank, figure(used / 1e9, 2),
               figure(100 * excess, 1));
    if (!is_rehearsal()) {
      fmt::print("   target within {}%: {}", 100 * kMemoryTolerance,
                 std::abs(excess) <= kMemoryTolerance ? "met" : "MISSED");
    }
    fmt::print("\n");
  }
}

void run(Job& job, const std::vector<std::string>& words) {
  const bool is_eager = words.size() == 2 && words[1] == "--enforce-eager";
  job.on_rank_zero([&] {
    if (words.size() != 1 && !is_eager) fail("usage: gpu-model-bench MODEL [--enforce-eager]");
  });
  Session session(job, {.model = words[0],
                        .device = DeviceChoice::cuda,
                        .enforce_eager = is_eager,
                        .enable_prefix_caching = false,
                        .dp = 1});
  session.run([&](Coordinator& coordinator) {
    print_tuning(session.kernel_report().tuning);
    measure(session, coordinator);
  });
  const std::vector<int64_t> used_bytes = job.all_gather(session.stats().gpu_bytes);
  job.on_rank_zero([&] {
    print_memory(session.plan(), used_bytes);
    std::fflush(stdout);
  });
}

}  // namespace
}  // namespace shoal::bench

int main(int argc, char** argv) {
  return shoal::Job::run([&](shoal::Job& job) {
    shoal::bench::run(job, {argv + 1, argv + argc});
    return 0;
  });
}
