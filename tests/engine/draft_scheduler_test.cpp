// The times here are simulated, so that the policy is tested on machines of every kind.

#include <gtest/gtest.h>

#include <utility>

#include "engine/simulation.h"

namespace shoal::testing {
namespace {

constexpr Limits kPlain = {
    .max_model_len = 1024, .max_sequences = 16, .max_step_tokens = 256, .kv_pages = 512};

Limits with_draft_model(Limits limits = kPlain) {
  limits.max_draft_tokens = 7;
  limits.draft_model_len = limits.max_model_len;
  return limits;
}

struct Workload {
  int32_t waves = 4;
  int32_t batch = 1;
  int64_t prompt_tokens = 40;
  int64_t output_tokens = 100;
};

// Returns the time that it took. No two prompts are alike.
double serve(Simulation& run, const Workload& load) {
  const auto first_token = static_cast<int32_t>(run.rows);
  for (int32_t wave = 0; wave < load.waves; ++wave) {
    for (int32_t index = 0; index < load.batch; ++index) {
      run.add(
          {.prompt = {std::vector<int32_t>(load.prompt_tokens, first_token + (wave * load.batch) + index)},
           .max_tokens = load.output_tokens});
    }
    run.finish();
  }
  return std::exchange(run.time, 0);
}

double plain_time(const Workload& load, const FakeCosts& costs) {
  Simulation run(kPlain, 0);
  run.costs = costs;
  return serve(run, load);
}

double speed_up(const Workload& load, const FakeCosts& costs, double agreement,
                const Limits& limits = kPlain) {
  Simulation run(with_draft_model(limits), 0);
  run.costs = costs;
  run.agreement = agreement;
  return plain_time(load, costs) / serve(run, load);
}

TEST(DraftScheduler, ComesCloseToTheBestFixedLength) {
  for (const double agreement : {0.5, 0.7, 0.95}) {
    for (const FakeCosts costs : {FakeCosts{0.01, 0.03}, FakeCosts{0.05, 0.1}, FakeCosts{0.25, 0.1}}) {
      double best = 1;
      for (int64_t length = 1; length <= 7; ++length) {
        Limits limits = with_draft_model();
        limits.max_draft_tokens = length;
        limits.has_fixed_draft_length = true;
        Simulation run(limits, 0);
        run.costs = costs;
        run.agreement = agreement;
        best = std::max(best, plain_time({}, costs) / serve(run, {}));
      }
      EXPECT_GT(speed_up({}, costs, agreement), 0.88 * best) << agreement << " " << costs.row;
    }
  }
}

TEST(DraftScheduler, NeverLosesMoreThanATwentieth) {
  const Workload short_answers = {.waves = 6, .prompt_tokens = 600, .output_tokens = 6};
  const Workload batch = {.waves = 1, .batch = 6, .output_tokens = 200};
  for (const Workload& load : {Workload(), Workload{.waves = 1}, short_answers, batch}) {
    for (const FakeCosts costs : {FakeCosts{0.05, 0.1}, FakeCosts{1, 0.1}, FakeCosts{0.05, 1}}) {
      for (const double agreement : {0.0, 0.3, 0.9}) {
        EXPECT_GT(speed_up(load, costs, agreement), 0.95)
            << load.prompt_tokens << " " << load.batch << " " << costs.row << " " << costs.draft << " "
            << agreement;
      }
    }
  }
}

TEST(DraftScheduler, SpeedsUpASmallBatchAndLeavesAFullOneAlone) {
  EXPECT_GT(speed_up({.waves = 1, .batch = 4}, {0.02, 0.1}, 0.8), 1.5);
  EXPECT_EQ(speed_up({.waves = 1, .batch = 16, .prompt_tokens = 8}, {0.02, 0.1}, 0.8), 1);
}

TEST(DraftScheduler, SpeedsUpARecurrentModel) {
  Limits recurrent = kPlain;
  recurrent.state_slots = 2 * recurrent.max_sequences;
  EXPECT_GT(speed_up({}, {0.02, 0.1}, 0.8, recurrent), 1.5);
}

TEST(DraftScheduler, StopsWhenTheDraftModelTurnsBadAndStartsAgainWhenItRecovers) {
  Simulation run(with_draft_model(), 0);
  const double plain = plain_time({}, run.costs);
  EXPECT_GT(plain / serve(run, {}), 1.8);
  run.agreement = 0;
  EXPECT_GT(plain / serve(run, {}), 0.95);
  run.agreement = 0.8;
  EXPECT_GT(plain / serve(run, {}), 1.5);
}

TEST(DraftScheduler, ReadsASharedPrefixOnce) {
  Limits limits = with_draft_model();
  limits.has_fixed_draft_length = true;
  Simulation run(limits, limits.kv_pages);
  const auto draft_rows_for = [&](int64_t prompt_tokens) {
    run.add({.prompt = {std::vector<int32_t>(prompt_tokens, 5)}, .max_tokens = 3});
    run.finish();
    return std::exchange(run.draft_rows, 0);
  };
  // With the first token of the output.
  EXPECT_EQ(draft_rows_for(640), 641);
  EXPECT_EQ(draft_rows_for(650), 11);
}

}  // namespace
}  // namespace shoal::testing
