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

void measure(const Frontend& frontend, const Limits& limits, Coordinator& coordinator) {
  const int rounds = is_rehearsal() ? 1 : 5;
  const int64_t decoded = is_rehearsal() ? 3 : 64;
  const int64_t short_prompt = is_rehearsal() ? 4 : 128;
  const int64_t long_prompt = std::min<int64_t>(is_rehearsal() ? 100 : 2048, limits.max_model_len - 1);
  std::vector<double> lone_rates;
  std::vector<double> batch_rates;
  std::vector<double> prefill_rates;
  const auto time = [&](int64_t count, int64_t prompt_tokens, int64_t decode_tokens) {
    return timing::run_round(timing::random_requests(count, prompt_tokens, decode_tokens), count, frontend,
                             coordinator);
  };
  // The first round warms up, and captures the graphs.
  for (int round = 0; round <= rounds; ++round) {
    const timing::Round lone = time(1, short_prompt, decoded + 1);
    const timing::Round batch = time(16, short_prompt, decoded + 1);
    const timing::Round prefill = time(1, long_prompt, 1);
    if (round == 0) continue;
    lone_rates.push_back(lone.decode_rate());
    batch_rates.push_back(batch.decode_rate());
    prefill_rates.push_back(prefill.prefill_rate());
  }
  fmt::print("medians of {}, with steps of up to {} tokens\n", counted(rounds, "round"),
             limits.max_step_tokens);
  print_row("decode, batch 1, tok/s", lone_rates, 60);
  print_row("decode, batch 16, tok/s in all", batch_rates, 600);
  print_row(fmt::format("prefill of {}, tok/s", long_prompt), prefill_rates, 2500);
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
  session.run(
      [&](Coordinator& coordinator) { measure(session.frontend(), session.plan().limits, coordinator); });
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
