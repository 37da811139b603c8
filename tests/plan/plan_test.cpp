#include "plan/plan.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "cluster/resources.h"
#include "plan/stages.h"
#include "support/described.h"

namespace shoal::testing {
namespace {

constexpr int64_t kGibibyte = int64_t{1} << 30;

// As `shoal plan` does, this leaves 5% of each card alone.
Cluster cards(int count, int64_t gibibytes) { return {count, count, gibibytes * kGibibyte * 95 / 100}; }

Plan plan_molmo(const Cluster& cluster, const EngineOptions& options = {}) {
  const Described molmo("full-size/molmo", options.max_crops);
  return make_plan(molmo.model->description(), molmo.inventory.storage, cluster, options);
}

void expect_to_fit(const Cluster& cluster, const EngineOptions& options = {}) {
  const Plan plan = plan_molmo(cluster, options);
  EXPECT_EQ(std::ssize(plan.ranks), cluster.ranks);
  EXPECT_EQ(plan.limits.max_model_len, 4096);
  for (const RankPlan& rank : plan.ranks) EXPECT_LE(rank.total_bytes(), cluster.memory_per_rank);
}

TEST(Molmo72B, FitsAnyNumberOf24GibCardsButOne) {
  for (const int ranks : {2, 3, 4, 7, 8}) {
    expect_to_fit(cards(ranks, 24));
    expect_to_fit(cards(ranks, 24), {.tp = ranks});
    expect_to_fit(cards(ranks, 24), {.pp = ranks});
  }
  EXPECT_THAT(
      [] { plan_molmo(cards(1, 24)); },
      ::testing::AllOf(is_rejected_with("GiB short"), is_rejected_with("2 ranks of this size would do")));
}

TEST(Molmo72B, FitsTwo22GibCardsWith36Crops) {
  Cluster cluster = cards(2, 22);
  for (const bool has_gpus : {false, true}) {
    cluster.has_gpus = has_gpus;
    expect_to_fit(cluster, {.max_crops = 36});
  }
}

TEST(Molmo72B, GpusGetTheLongestStepsThatFit) {
  const auto step_tokens = [](int64_t mebibytes, const EngineOptions& options = {}) {
    return plan_molmo({2, 2, mebibytes << 20, /*has_gpus=*/true}, options).limits.max_step_tokens;
  };
  EXPECT_EQ(step_tokens(23'000), 2048);
  EXPECT_EQ(step_tokens(21'200), 512);
  EXPECT_EQ(step_tokens(23'000, {.max_num_batched_tokens = 100}), 100);
  EXPECT_EQ(plan_molmo(cards(2, 24)).limits.max_step_tokens, 256);
}

TEST(Plan, AGpuHoldsFloat32WeightsAsBfloat16UnlessChecking) {
  const std::vector<Storage> stored = {{DType::f32}};
  EXPECT_EQ(held_storage(stored, {.has_gpus = true}, Precision::fast).front().dtype, DType::bf16);
  EXPECT_EQ(held_storage(stored, {.has_gpus = true}, Precision::f32).front().dtype, DType::f32);
  EXPECT_EQ(held_storage(stored, {}, Precision::fast).front().dtype, DType::f32);
}

// Of the checkpoint's 42.41 GB, one block of the tower (25 MB) is never used. Every rank of a tensor group
// holds the nested group scales (17 MB), the norms (5 MB) and the tower's small tables whole.
TEST(Molmo72B, NoLayoutHoldsMuchTwice) {
  for (const auto& [tp, pp] : {std::pair{1, 1}, {2, 1}, {4, 2}, {8, 1}, {1, 7}}) {
    double bytes = 0;
    for (const RankPlan& rank : plan_molmo({tp * pp}, {.tp = tp, .pp = pp}).ranks) {
      bytes += static_cast<double>(rank.weight_bytes);
    }
    EXPECT_NEAR(bytes, 42.41e9 - 25e6 + ((tp - 1) * 27e6), 20e6) << tp << " x " << pp;
  }
}

TEST(Molmo72B, StagesAtTheEndsGetFewerLayersAndEachReadsFewFiles) {
  const Plan plan = plan_molmo({4}, {.pp = 4});
  EXPECT_LT(plan.ranks[0].stage.layers.size(), plan.ranks[1].stage.layers.size());
  EXPECT_LT(plan.ranks[3].stage.layers.size(), plan.ranks[2].stage.layers.size());
  const auto [least, most] = std::ranges::minmax(plan.ranks, {}, &RankPlan::weight_bytes);
  constexpr int64_t kLayerBytes = 460'000'000;
  EXPECT_LT(most.weight_bytes - least.weight_bytes, 2 * kLayerBytes);
  for (const RankPlan& rank : plan.ranks) EXPECT_LE(rank.files.size(), 4);
}

TEST(Layouts, TensorGroupsStayInsideANode) {
  const Layout layout = plan_molmo({.ranks = 8, .ranks_per_node = 4}).layout;
  EXPECT_EQ(layout.tp, 4);
  EXPECT_EQ(layout.pp, 2);
}

TEST(Layouts, ImpossibleOnesAreExplained) {
  EXPECT_THAT([] { plan_molmo({3}, {.tp = 2, .pp = 2}); },
              is_rejected_with("--tp 2 --pp 2 needs 4 ranks, but the job has 3"));
  EXPECT_THAT([] { plan_molmo({3}, {.tp = 2}); }, is_rejected_with("a multiple of 2 ranks"));
  EXPECT_THAT([] { plan_molmo({81}, {.pp = 81}); }, is_rejected_with("the model has 80"));
  EXPECT_THAT([] { plan_molmo({2}, {.dp = 2}); }, is_rejected_with("--dp 2"));
  EXPECT_THAT([] { plan_molmo({1}, {.max_model_len = 4097}); }, is_rejected_with("beyond the model's 4096"));
}

int64_t least_largest_cost(std::span<const int64_t> costs, int stages) {
  int64_t least = std::accumulate(costs.begin(), costs.end(), int64_t{0});
  int64_t first = 0;
  for (size_t length = 1; stages > 1 && length + stages - 1 <= costs.size(); ++length) {
    first += costs[length - 1];
    least = std::min(least, std::max(first, least_largest_cost(costs.subspan(length), stages - 1)));
  }
  return least;
}

RC_GTEST_PROP(Stages, AreAsGoodAsTryingEveryCut, ()) {
  const auto costs =
      *rc::gen::container<std::vector<int64_t>>(*rc::gen::inRange(1, 11), rc::gen::inRange<int64_t>(1, 100));
  const int stages = *rc::gen::inRange(1, static_cast<int>(costs.size()) + 1);
  int64_t next = 0;
  int64_t largest = 0;
  for (const Range& run : balance_stages(costs, stages)) {
    RC_ASSERT(run.begin == next && !run.empty());
    next = run.end;
    largest =
        std::max(largest, std::accumulate(costs.begin() + run.begin, costs.begin() + run.end, int64_t{0}));
  }
  RC_ASSERT(next == std::ssize(costs));
  RC_ASSERT(largest == least_largest_cost(costs, stages));
}

TEST(Resources, ThreadsFollowTheMaskTheNeighboursAndTheQuota) {
  const std::vector<RankResources> ranks = {{{"a"}, 0xFF},
                                            {{"a"}, 0xFF},
                                            {{"a"}, 0xF00},
                                            {{"b"}, 0xFF},
                                            {{"c"}, 0x1},
                                            {{"c"}, 0x1},
                                            {{"d"}, 0xFF, /*cpu_quota=*/2.5}};
  std::vector<int> threads(ranks.size());
  for (int rank = 0; rank < std::ssize(ranks); ++rank) threads[rank] = thread_share(ranks, rank);
  EXPECT_THAT(threads, ::testing::ElementsAre(4, 4, 4, 8, 1, 1, 2));
}

TEST(Resources, ThePoorestNodeDecidesTheMemory) {
  const RankResources rich = {.host = {"a"}, .available_bytes = 100};
  const RankResources poor = {.host = {"b"}, .available_bytes = 60};
  const Cluster cluster = describe_cluster(std::vector{rich, rich, poor, poor});
  EXPECT_EQ(cluster.ranks_per_node, 2);
  EXPECT_EQ(cluster.memory_per_rank, 30);
}

TEST(Resources, RanksAreNumberedWithinTheirNodeInAnyOrderOfNodes) {
  const std::vector<RankResources> ranks = {{{"a"}}, {{"b"}}, {{"a"}}, {{"b"}}, {{"b"}}};
  std::vector<int> numbers(ranks.size());
  for (int rank = 0; rank < std::ssize(ranks); ++rank) numbers[rank] = local_rank(ranks, rank);
  EXPECT_THAT(numbers, ::testing::ElementsAre(0, 0, 1, 1, 2));
}

TEST(Resources, RanksOnOneGpuShareItsMemory) {
  const GpuState large = {{"a"}, 1000};
  const GpuState small = {{"b"}, 600};
  EXPECT_EQ(gpu_memory_per_rank(std::vector{large, small}, 0.5), 300);
  EXPECT_EQ(gpu_memory_per_rank(std::vector{large, large, small}, 1), 500);
}

}  // namespace
}  // namespace shoal::testing
