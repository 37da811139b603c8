#include "cluster/placement/plan.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "cluster/placement/footprint.h"
#include "cluster/placement/planner.h"
#include "cluster/placement/stages.h"
#include "support/described.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

constexpr int64_t kGibibyte = int64_t{1} << 30;

// As `shoal plan` does, this leaves 5% of each card alone.
ClusterSpec cards(int count, int64_t gibibytes, int nodes = 1) {
  return ClusterSpec::uniform(/*has_gpus=*/true, count, nodes, gibibytes * kGibibyte, 0.95);
}

ClusterSpec cpus(int count, int64_t memory = kUnlimitedMemory) {
  return ClusterSpec::uniform(/*has_gpus=*/false, count, 1, memory, 0.95);
}

ClusterSpec mixed_cards(const std::vector<int64_t>& gibibytes) {
  ClusterSpec cluster = cards(1, 1);
  cluster.ranks.clear();
  for (const int64_t size : gibibytes) cluster.ranks.push_back(cards(1, size).ranks.front());
  return cluster;
}

Plan plan_molmo(const ClusterSpec& cluster, const EngineOptions& options = {}) {
  static std::map<std::optional<int64_t>, Described> known;
  const Described& molmo =
      known.try_emplace(options.max_crops, "full-size/molmo", options.max_crops).first->second;
  return make_plan({molmo.model->description(), molmo.inventory.storage, molmo.dry_run}, cluster, options);
}

void expect_to_fit(const ClusterSpec& cluster, const EngineOptions& options = {}) {
  const Plan plan = plan_molmo(cluster, options);
  EXPECT_EQ(std::ssize(plan.ranks), cluster.size());
  EXPECT_EQ(plan.limits.max_model_len, 4096);
  for (const RankPlan& rank : plan.ranks) EXPECT_LE(rank.total_bytes(), cluster.ranks[rank.rank].memory);
}

TEST(Molmo72B, FitsAnyNumberOf24GibCardsButOne) {
  for (const int ranks : {2, 3, 4, 7, 8}) {
    for (const ClusterSpec& cluster : {cards(ranks, 24), cpus(ranks, 24 * kGibibyte)}) {
      expect_to_fit(cluster);
      expect_to_fit(cluster, {.tp = ranks});
      expect_to_fit(cluster, {.pp = ranks});
    }
  }
  EXPECT_THAT(
      [] { plan_molmo(cards(1, 24)); },
      ::testing::AllOf(is_rejected_with("GiB short"), is_rejected_with("2 ranks of this size would do")));
}

TEST(Molmo72B, GpusGetAsManySequencesAsTheirCacheHolds) {
  EXPECT_EQ(plan_molmo(cards(2, 24)).limits.max_sequences, 16);
  EXPECT_EQ(plan_molmo(cards(1, 80)).limits.max_sequences, 64);
  EXPECT_EQ(plan_molmo(cards(1, 141)).limits.max_sequences, 128);
  EXPECT_EQ(plan_molmo(cards(2, 80), {.pp = 2}).limits.max_sequences, 256);
  EXPECT_EQ(plan_molmo(cards(1, 80), {.kv_cache_tokens = 40'000}).limits.max_sequences, 32);
  EXPECT_EQ(plan_molmo(cards(1, 80), {.max_num_seqs = 5}).limits.max_sequences, 5);
  EXPECT_EQ(plan_molmo(cpus(1)).limits.max_sequences, 16);
}

TEST(Molmo72B, CpusGetMoreSequencesForThroughputIfTheirCacheHoldsThem) {
  const auto sequences = [](const ClusterSpec& cluster, EngineOptions options) {
    options.optimize = Objective::throughput;
    return plan_molmo(cluster, options).limits.max_sequences;
  };
  EXPECT_EQ(sequences(cpus(1), {}), 64);
  EXPECT_EQ(sequences(cpus(2), {.pp = 2}), 2 * 32);
  EXPECT_EQ(sequences(cpus(1), {.max_num_batched_tokens = 64}), 32);
  EXPECT_EQ(sequences(cpus(1), {.kv_cache_tokens = 40'000}), 32);
  EXPECT_EQ(sequences(cpus(2, 24 * kGibibyte), {.tp = 2}), 16);
  EXPECT_EQ(sequences(cpus(1), {.max_num_seqs = 5}), 5);
}

TEST(Molmo72B, OnlyGpusWithMemoryToSpareDealCropsAndTakeLongerSteps) {
  const EngineOptions batch = {.tp = 2, .optimize = Objective::throughput};
  const Plan roomy = plan_molmo(cards(2, 80), batch);
  EXPECT_TRUE(roomy.ranks.back().shard.deals_crops);
  EXPECT_EQ(roomy.limits.max_step_tokens, 8192);
  EXPECT_EQ(plan_molmo(cards(2, 80), {.tp = 2}).limits.max_step_tokens, 2048);
  const Plan tight = plan_molmo(cards(2, 24), batch);
  EXPECT_FALSE(tight.ranks.back().shard.deals_crops);
  EXPECT_EQ(tight.limits.max_step_tokens, 2048);
  EXPECT_FALSE(plan_molmo(cpus(2), batch).ranks.back().shard.deals_crops);
}

TEST(Molmo72B, FitsTwo22GibCardsWith36Crops) {
  expect_to_fit(cards(2, 22), {.max_crops = 36});
  expect_to_fit(cpus(2, 22 * kGibibyte), {.max_crops = 36});
}

TEST(Molmo72B, GpusGetTheLongestStepsThatFit) {
  const auto step_tokens = [](int64_t mebibytes, const EngineOptions& options = {}) {
    return plan_molmo(ClusterSpec::uniform(/*has_gpus=*/true, 2, 1, mebibytes << 20, 1), options)
        .limits.max_step_tokens;
  };
  EXPECT_EQ(step_tokens(23'000), 2048);
  EXPECT_EQ(step_tokens(21'200), 512);
  EXPECT_EQ(step_tokens(23'000, {.max_num_batched_tokens = 100}), 100);
  EXPECT_EQ(plan_molmo(cpus(2, 24 * kGibibyte)).limits.max_step_tokens, 256);
}

TEST(Plan, AGpuHoldsFloat32WeightsAsBfloat16UnlessChecking) {
  const std::vector<Storage> stored = {{DType::f32}};
  EXPECT_EQ(held_storage(stored, /*has_gpus=*/true, Precision::fast).front().dtype, DType::bf16);
  EXPECT_EQ(held_storage(stored, /*has_gpus=*/true, Precision::f32).front().dtype, DType::f32);
  EXPECT_EQ(held_storage(stored, /*has_gpus=*/false, Precision::fast).front().dtype, DType::f32);
}

// Of the checkpoint's 42.41 GB, one block of the vision encoder (25 MB) is never used. Every rank of a tensor
// group holds the nested group scales (17 MB), the norms (5 MB) and the vision encoder's small tables whole.
TEST(Molmo72B, NoLayoutHoldsMuchTwice) {
  for (const auto& [tp, pp] : {std::pair{1, 1}, {2, 1}, {4, 2}, {8, 1}, {1, 7}}) {
    double bytes = 0;
    for (const RankPlan& rank : plan_molmo(cpus(tp * pp), {.tp = tp, .pp = pp}).ranks) {
      bytes += static_cast<double>(rank.weight_bytes);
    }
    EXPECT_NEAR(bytes, 42.41e9 - 25e6 + ((tp - 1) * 27e6), 20e6) << tp << " x " << pp;
  }
}

TEST(Molmo72B, StagesAtTheEndsGetFewerLayersAndEachReadsFewFiles) {
  const Plan plan = plan_molmo(cpus(4), {.pp = 4});
  EXPECT_LT(plan.ranks[0].stage.layers.size(), plan.ranks[1].stage.layers.size());
  EXPECT_LT(plan.ranks[3].stage.layers.size(), plan.ranks[2].stage.layers.size());
  const auto [least, most] = std::ranges::minmax(plan.ranks, {}, &RankPlan::weight_bytes);
  constexpr int64_t kLayerBytes = 460'000'000;
  EXPECT_LT(most.weight_bytes - least.weight_bytes, 2 * kLayerBytes);
  for (const RankPlan& rank : plan.ranks) EXPECT_LE(rank.files.size(), 4);
}

std::array<int, 3> layout_of(const ClusterSpec& cluster, const EngineOptions& options = {}) {
  const Layout layout = plan_molmo(cluster, options).layout;
  return {layout.tp, layout.pp, layout.dp};
}

TEST(Layouts, StagesCrossNodesAndTensorGroupsDoNot) {
  EXPECT_THAT(layout_of(cards(8, 8, /*nodes=*/2)), ElementsAre(4, 2, 1));
  EXPECT_THAT(layout_of(cards(8, 24, /*nodes=*/2), {.dp = 1}), ElementsAre(4, 2, 1));
  EXPECT_THAT(layout_of(cards(3, 24, /*nodes=*/3)), ElementsAre(1, 3, 1));
}

TEST(Layouts, RanksThatAlternateBetweenNodesAreRegrouped) {
  ClusterSpec cluster = cards(4, 16, /*nodes=*/2);
  std::swap(cluster.ranks[1], cluster.ranks[2]);
  const Plan plan = plan_molmo(cluster);
  EXPECT_EQ(plan.layout.tp, 2);
  for (const RankPlan& rank : plan.ranks) EXPECT_EQ(rank.stage_index, cluster.ranks[rank.rank].node);
}

TEST(Layouts, LatencySplitsAndThroughputReplicates) {
  EXPECT_THAT(layout_of(cards(4, 80)), ElementsAre(4, 1, 1));
  EXPECT_THAT(layout_of(cards(4, 80), {.optimize = Objective::throughput}), ElementsAre(1, 1, 4));
  EXPECT_THAT(layout_of(cards(8, 24), {.optimize = Objective::throughput, .max_num_seqs = 16}),
              ElementsAre(2, 1, 4));
  // Two such cards have a cache for 13 requests, and four for ten times as many.
  EXPECT_THAT(layout_of(cards(8, 24), {.optimize = Objective::throughput}), ElementsAre(2, 2, 2));
}

TEST(Layouts, ASlowLinkInsideANodeNarrowsTheGroups) {
  ClusterSpec cluster = cards(4, 24);
  cluster.inside_node = {1e-3, 1e8};
  EXPECT_EQ(plan_molmo(cluster).layout.tp, 1);
}

TEST(Layouts, ImpossibleOnesAreExplained) {
  EXPECT_THAT([] { plan_molmo(cpus(3), {.tp = 2, .pp = 2}); },
              is_rejected_with("--tp 2 --pp 2 needs 4 ranks, but the job has 3"));
  EXPECT_THAT([] { plan_molmo(cpus(3), {.tp = 2}); }, is_rejected_with("a multiple of 2 ranks"));
  EXPECT_THAT([] { plan_molmo(cpus(81), {.pp = 81}); }, is_rejected_with("the model has 80"));
  EXPECT_THAT([] { plan_molmo(cpus(3), {.dp = 2}); }, is_rejected_with("--dp 2"));
  EXPECT_THAT([] { plan_molmo(cpus(1), {.max_model_len = 4097}); },
              is_rejected_with("beyond the model's 4096"));
}

// The keys and values of a typical request, halfway through its completion.
constexpr double kContextBytes = 1088.0 * 80 * 2 * 1024 * 2;
constexpr double kLayerSeconds = 80 * 36e-6;

// One card alone reads 38.7 GB a token, and computes 140 GFLOP for each of the prompt, less seven eighths of
// the last of its 80 layers.
TEST(Prediction, FollowsBytesAndOperations) {
  ClusterSpec cluster = cards(1, 80);
  cluster.ranks.front().bytes_per_second = 1e11;
  cluster.ranks.front().operations_per_second = 1e13;
  const Prediction prediction = plan_molmo(cluster).prediction;
  EXPECT_NEAR(prediction.decode_rate, 1 / (((38.7e9 + kContextBytes) / 1e11) + kLayerSeconds), 0.02);
  EXPECT_NEAR(prediction.first_token_seconds, 1024 * 140.4e9 * (79.125 / 80) / 1e13, 0.1);
}

TEST(Prediction, AMeasuredBatchSpeedChangesOnlyTheBatch) {
  ClusterSpec cluster = cards(1, 80);
  const Prediction assumed = plan_molmo(cluster, {.max_num_seqs = 16}).prediction;
  cluster.ranks.front().batch_operations_per_second = 1e13;
  const Prediction measured = plan_molmo(cluster, {.max_num_seqs = 16}).prediction;
  EXPECT_DOUBLE_EQ(measured.decode_rate, assumed.decode_rate);
  EXPECT_NEAR(measured.first_token_seconds, assumed.first_token_seconds, 0.002);
  // With the head, and a 16th of a step's overhead.
  const double token_seconds =
      (142.9e9 / 1e13) + (kContextBytes / cluster.ranks.front().bytes_per_second) + (kLayerSeconds / 16);
  EXPECT_NEAR(measured.throughput, 128 / (assumed.first_token_seconds + (127 * token_seconds)), 0.5);
}

TEST(Prediction, TensorGroupsSpanNodesOnlyOverMeasuredLinksThatAreFastEnough) {
  ClusterSpec cluster = ClusterSpec::uniform(/*has_gpus=*/false, 2, 2, 32 * kGibibyte, 1);
  EXPECT_EQ(plan_molmo(cluster).layout.tp, 1);
  cluster.between_nodes.is_measured = true;
  EXPECT_EQ(plan_molmo(cluster).layout.tp, 2);
  cluster.between_nodes.bytes_per_second = 12.5e6;
  EXPECT_EQ(plan_molmo(cluster).layout.tp, 1);
}

TEST(Shares, LargerCardsGetLargerOnesByTensorAndByLayer) {
  for (const EngineOptions& options : {EngineOptions{.tp = 2}, EngineOptions{.pp = 2}}) {
    const Plan plan = plan_molmo(mixed_cards({48, 16}), options);
    EXPECT_NEAR(
        static_cast<double>(plan.ranks[0].weight_bytes) / static_cast<double>(plan.ranks[1].weight_bytes), 3,
        0.2);
  }
}

TEST(Shares, NearlyEqualCardsGetEqualOnesUnlessThatDoesNotFit) {
  const Plan roomy = plan_molmo(mixed_cards({24, 26}), {.tp = 2});
  EXPECT_EQ(roomy.ranks[0].query_heads.size(), 32);
  expect_to_fit(mixed_cards({21, 24}), {.tp = 2});
  expect_to_fit(mixed_cards({21, 24}), {.pp = 2});
}

TEST(Shares, OnCpusTheyFollowCoresUntilMemoryIsShort) {
  ClusterSpec cluster = cpus(2);
  cluster.ranks[1] = Processor::cpu(3 * kAssumedCores);
  EXPECT_EQ(plan_molmo(cluster, {.tp = 2}).ranks[1].query_heads.size(), 48);
  cluster.ranks[0].memory = 64 * kGibibyte;
  cluster.ranks[1].memory = 8 * kGibibyte;
  expect_to_fit(cluster, {.tp = 2});
}

TEST(Paging, NeedsItsFlagAndRoomForWhatIsCopied) {
  const ClusterSpec small = cpus(4, 2 * kGibibyte);
  EXPECT_THAT([&] { plan_molmo(small); }, is_rejected_with("--allow-paging"));
  const Plan plan = plan_molmo(small, {.allow_paging = true});
  EXPECT_TRUE(plan.is_paged);
  EXPECT_EQ(plan.layout.pp, 4);
  EXPECT_THAT([&] { plan_molmo(small, {.tp = 4, .allow_paging = true}); }, is_rejected_with("is copied"));
  EXPECT_THAT([] { plan_molmo(cards(1, 24), {.allow_paging = true}); }, is_rejected_with("for CPUs only"));
  EXPECT_FALSE(plan_molmo(cpus(4), {.allow_paging = true}).is_paged);
}

RC_GTEST_PROP(Plans, FitEveryCardAndHoldEachHeadOfEachLayerOncePerReplica, ()) {
  const auto sizes = *rc::gen::container<std::vector<int64_t>>(*rc::gen::inRange(4, 13),
                                                               rc::gen::element<int64_t>(16, 24, 25, 48, 80));
  ClusterSpec cluster = mixed_cards(sizes);
  for (Processor& rank : cluster.ranks) {
    rank.node = cluster.node_named(*rc::gen::element<std::string>("node1", "b"));
  }
  cluster.ranks.front().node = 0;
  const Plan plan =
      plan_molmo(cluster, {.optimize = *rc::gen::element(Objective::latency, Objective::throughput)});
  std::set<std::array<int64_t, 3>> held;
  for (const RankPlan& rank : plan.ranks) {
    RC_ASSERT(rank.total_bytes() <= cluster.ranks[rank.rank].memory);
    for (const int64_t layer : {0, 1, 39, 40, 79}) {
      for (int64_t head = rank.query_heads.begin; head < rank.query_heads.end; ++head) {
        if (rank.stage.layers.contains(layer)) RC_ASSERT(held.insert({rank.replica, layer, head}).second);
      }
    }
  }
  RC_ASSERT(std::ssize(held) == int64_t{plan.layout.dp} * 5 * 64);
  RC_ASSERT(plan.ranks.front().replica == 0 && plan.ranks.front().place() == 0);
}

RC_GTEST_PROP(WeightedShards, TileAnAxisWithinTheWidestShare, ()) {
  const auto weights =
      *rc::gen::nonEmpty(rc::gen::container<std::vector<int64_t>>(rc::gen::inRange<int64_t>(1, 4097)));
  const int64_t size = *rc::gen::inRange<int64_t>(1, 200'000);
  int64_t next = 0;
  for (int index = 0; index < std::ssize(weights); ++index) {
    const Shard shard = Shard::weighted(index, weights);
    const Range share = shard.share_of(Partition::singly(size));
    RC_ASSERT(share.begin == next && share.size() <= shard.widest_shard(Partition::singly(size)));
    next = share.end;
    const Range blocks = shard.share_of(Partition::blocks(size));
    RC_ASSERT(blocks.begin <= blocks.end && blocks.end <= size);
  }
  RC_ASSERT(next == size);
}

double load_of(std::span<const int64_t> costs, int64_t capacity) {
  return static_cast<double>(std::accumulate(costs.begin(), costs.end(), int64_t{0})) /
         static_cast<double>(capacity);
}

double least_largest_load(std::span<const int64_t> costs, std::span<const int64_t> capacities) {
  if (capacities.size() == 1) return load_of(costs, capacities.front());
  double least = INFINITY;
  for (size_t length = 1; length + capacities.size() - 1 <= costs.size(); ++length) {
    least = std::min(least, std::max(load_of(costs.first(length), capacities.front()),
                                     least_largest_load(costs.subspan(length), capacities.subspan(1))));
  }
  return least;
}

RC_GTEST_PROP(Stages, AreAsGoodAsTryingEveryCut, ()) {
  const auto costs =
      *rc::gen::container<std::vector<int64_t>>(*rc::gen::inRange(1, 11), rc::gen::inRange<int64_t>(1, 100));
  const auto capacities = *rc::gen::container<std::vector<int64_t>>(
      *rc::gen::inRange<size_t>(1, costs.size() + 1), rc::gen::inRange<int64_t>(1, 4));
  int64_t next = 0;
  double largest = 0;
  auto capacity = capacities.begin();
  for (const Range& run : balance_stages(costs, capacities)) {
    RC_ASSERT(run.begin == next && !run.empty());
    next = run.end;
    largest = std::max(largest, load_of(std::span(costs).subspan(run.begin, run.size()), *capacity++));
  }
  RC_ASSERT(next == std::ssize(costs));
  RC_ASSERT(largest == least_largest_load(costs, capacities));
}

}  // namespace
}  // namespace shoal::testing
