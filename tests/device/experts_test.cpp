#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <set>

#include "device/rig.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;

// Routes, and what the host reads of them.
struct Routed {
  Routed(Rig& rig, const Router& router, const Floats& logits, Range held) {
    const Routes shape = {logits.rows, router.top_k, logits.cols, held};
    routes = shape.in(rig.upload(std::vector<int32_t>(shape.word_count())));
    ExpertLoad* counters = rig.upload<ExpertLoad>({{}});
    rig->route(router, rig.upload(logits), routes, counters);
    load = rig.download(counters, 1).front();
    weights = rig.download(routes.weights, routes.choices());
    rows = rig.download(routes.rows, routes.choices());
    experts.assign(rows.size(), -1);
    for (const ExpertRun& run : rig.download(routes.runs, routes.max_runs())) {
      for (size_t i = 0; i < rows.size(); ++i) {
        if (run.rows().contains(rows[i])) experts[i] = held.begin + run.expert;
      }
    }
  }

  Routes routes;
  ExpertLoad load;
  std::vector<float> weights;  // these three by choice
  std::vector<int32_t> rows;
  std::vector<int64_t> experts;  // -1 for another rank's
};

Floats one_token(const std::vector<float>& values) {
  Floats row(1, std::ssize(values));
  row.values = values;
  return row;
}

auto are_near(const std::vector<float>& values) { return Pointwise(FloatNear(1e-5F), values); }

TEST_P(OnEveryDevice, ASoftmaxRouterComputesAWorkedExample) {
  const Floats logits = one_token({0, std::log(4.0F), std::log(2.0F), 0});
  const Routed plain(rig, {.top_k = 3}, logits, {0, 4});
  EXPECT_THAT(plain.experts, ElementsAre(1, 2, 0));
  EXPECT_THAT(plain.weights, are_near({0.5F, 0.25F, 0.125F}));
  const Routed partly(rig, {.top_k = 2, .renormalizes = true, .scale = 3}, logits, {2, 4});
  EXPECT_THAT(partly.experts, ElementsAre(-1, 2));
  EXPECT_THAT(partly.weights, are_near({2, 1}));
}

TEST_P(OnEveryDevice, GroupsAndABiasChangeChoicesButNotWeights) {
  // The scores are 0.9, 0.1; 0.5, 0.75; 0.5, 0.5.
  const Floats logits = one_token({std::log(9.0F), -std::log(9.0F), 0, std::log(3.0F), 0, 0});
  Router router = {.scoring = Router::sigmoid, .top_k = 2, .groups = 3, .top_groups = 1};
  EXPECT_THAT(Routed(rig, router, logits, {0, 6}).experts, ElementsAre(3, 2));
  router.correction_bias = rig.upload<float>({-1, -1, -1, -1, -1, -0.5F});
  const Routed biased(rig, router, logits, {0, 6});
  EXPECT_THAT(biased.experts, ElementsAre(5, 4));
  EXPECT_THAT(biased.weights, are_near({0.5F, 0.5F}));
}

TEST_P(OnEveryDevice, LogitsOfNanGiveDifferentExpertsAndWeightsOfNan) {
  for (const Router::Scoring scoring : {Router::softmax, Router::sigmoid}) {
    const Routed routed(rig, {.scoring = scoring, .top_k = 3, .groups = 2},
                        one_token(std::vector<float>(6, NAN)), {0, 6});
    EXPECT_THAT(routed.experts, ElementsAre(0, 1, 2));
    EXPECT_TRUE(std::isnan(routed.weights.front()));
  }
}

TEST_P(OnEveryDevice, EachHeldChoiceGetsARowOfItsOwn) {
  Rig oracle = Rig::oracle();
  for (const auto& [tokens, experts, held] : {std::tuple{1, 128, Range{0, 128}},
                                              {70, 60, {13, 41}},
                                              {9, 1024, {0, 1000}},
                                              {600, 4, {1, 3}},
                                              {5, 8, {3, 3}}}) {
    const Floats logits = Floats::random(tokens, experts, tokens);
    const Router router = {.top_k = 3, .groups = 2, .top_groups = experts > 4 ? 1 : 2};
    const Routed routed(rig, router, logits, held);
    const Routed expected(oracle, router, logits, held);
    EXPECT_EQ(routed.experts, expected.experts) << tokens;
    EXPECT_THAT(routed.weights, are_near(expected.weights));
    const std::vector<int32_t> row_tokens = rig.download(routed.routes.row_tokens, routed.routes.max_rows());
    std::set<int32_t> rows;
    std::set<int64_t> read;
    for (int64_t choice = 0; choice < std::ssize(routed.rows); ++choice) {
      if (routed.experts[choice] < 0) continue;
      EXPECT_TRUE(rows.insert(routed.rows[choice]).second);
      EXPECT_EQ(row_tokens.at(routed.rows[choice]), choice / router.top_k);
      read.insert(routed.experts[choice]);
    }
    EXPECT_EQ(routed.load.rows, rows.size());
    EXPECT_EQ(routed.load.reads, read.size());
  }
}

struct ExpertCase {
  int64_t tokens = 0;
  int64_t outputs = 0;
  int64_t inputs = 0;
  std::optional<Gating> gating;
  bool has_bias = false;
  bool is_reordered = false;
  int64_t lead = 0;
};

constexpr int64_t kExperts = 6;
constexpr Router kTwoOfThem = {.top_k = 2};

// Experts take the storages in turn.
Matrix matrix_of(const ExpertCase& it, const std::vector<Storage>& storages, int64_t expert) {
  const int64_t parts = it.gating ? 2 : 1;
  Matrix matrix;
  for (int64_t part = 0; part < parts; ++part) {
    matrix.append(random_matrix(it.outputs / parts, it.inputs, storages[expert % storages.size()],
                                (2 * expert) + part, it.lead));
  }
  return matrix;
}

std::vector<int32_t> order_of(const ExpertCase& it, int64_t expert) {
  std::vector<int32_t> order(it.inputs);
  std::iota(order.begin(), order.end(), 0);
  if (it.is_reordered) std::ranges::rotate(order, order.begin() + expert);
  return order;
}

// Small, so that gates are neither always open nor always shut.
Floats input_of(const Rig& rig, const ExpertCase& it) {
  Floats input = Floats::random(it.tokens, it.inputs, 7);
  for (float& value : input.values) value *= 4 / std::sqrt(static_cast<float>(it.inputs));
  return rig.rounded(input);
}

// Adds to `sums` what the held experts give the tokens from `first_token` on.
Tensor mix(Rig& rig, const ExpertCase& it, const std::vector<Storage>& storages, Range held, Tensor sums,
           int64_t first_token = 0) {
  std::vector<std::unique_ptr<Weight>> weights;
  std::vector<ExpertMatrix> matrices;
  for (int64_t expert = held.begin; expert < held.end; ++expert) {
    matrices.push_back({weights.emplace_back(rig->place(matrix_of(it, storages, expert))).get(),
                        it.has_bias ? rig.upload(Floats::random(1, it.outputs, expert).values) : nullptr,
                        it.is_reordered && expert > 0 ? rig.upload(order_of(it, expert)) : nullptr});
  }
  Floats logits = Floats::random(it.tokens, kExperts, 3);
  logits.values.erase(logits.values.begin(), logits.values.begin() + (first_token * kExperts));
  logits.rows -= first_token;
  const Routes routes = Routed(rig, kTwoOfThem, logits, held).routes;
  const Tensor rows = rig.upload_activations(Floats(routes.max_rows(), it.outputs));
  const std::unique_ptr<ExpertStack> stack = rig->stack(matrices);
  const Tensor reordered = it.is_reordered ? rig.upload_activations(Floats(rows.rows, it.inputs)) : Tensor();
  rig->expert_linear({*stack, /*reads_tokens=*/true, it.gating, reordered}, routes,
                     rig.upload_activations(input_of(rig, it)).row_range({first_token, it.tokens}), rows);
  rig->combine_experts(routes, rows.column_range({0, sums.cols}), /*accumulates=*/true, sums);
  rig.download(rows);
  return sums;
}

// Every token through every held expert, by the operations of dense layers.
Floats mix_by_definition(const ExpertCase& it, const std::vector<Storage>& storages, Range held,
                         const Floats& input) {
  Rig oracle = Rig::oracle();
  const Routed routed(oracle, kTwoOfThem, Floats::random(it.tokens, kExperts, 3), held);
  Floats sums(it.tokens, it.outputs / (it.gating ? 2 : 1));
  for (int64_t expert = held.begin; expert < held.end; ++expert) {
    Floats ordered = input;
    Floats output(it.tokens, it.outputs);
    oracle->gather_columns(oracle.upload(input), order_of(it, expert).data(), ordered.view());
    oracle->linear(*oracle->place(matrix_of(it, storages, expert)),
                   it.has_bias ? Floats::random(1, it.outputs, expert).values.data() : nullptr,
                   ordered.view(), output.view());
    if (it.gating) oracle->gate_halves(*it.gating, output.view());
    for (int64_t choice = 0; choice < std::ssize(routed.experts); ++choice) {
      const Range token = Range{0, 1}.shifted(choice / kTwoOfThem.top_k);
      if (routed.experts[choice] != expert) continue;
      oracle->add_rows(output.view().row_range(token), nullptr, routed.weights[choice],
                       sums.view().row_range(token));
    }
  }
  return sums;
}

void expect_the_mixture(Rig& rig, bool is_exact, const ExpertCase& it, const std::vector<Storage>& storages,
                        Range held) {
  SCOPED_TRACE(fmt::format("{} tokens, {} x {}", it.tokens, it.outputs, it.inputs));
  const Floats expected = mix_by_definition(it, storages, held, input_of(rig, it));
  const Tensor sums = mix(rig, it, storages, held, rig.upload(Floats(expected.rows, expected.cols)));
  EXPECT_LE(largest_difference(rig.download(sums), expected), is_exact ? 3e-5 : 0.08);
}

// Token counts lie on both sides of each change of a run's length.
TEST_P(OnEveryDevice, ExpertsOfEveryFormFollowTheDefinition) {
  const Gating clamped = {Activation::quick_gelu, {.limit = 1, .offset = 1}};
  const std::vector<ExpertCase> cases = {
      {1, 40, 1088, Gating()},
      {7, 300, 64, std::nullopt, /*has_bias=*/true},
      {30, 36, 192, clamped, /*has_bias=*/true},
      {120, 24, 128, std::nullopt, /*has_bias=*/false, /*is_reordered=*/true},
      {5, 18, 77, Gating{Activation::gelu}, /*has_bias=*/true, /*is_reordered=*/false, /*lead=*/33}};
  for (const Storage& storage : every_storage()) {
    SCOPED_TRACE(storage.quantization ? storage.quantization->describe()
                                      : std::string(name_of(storage.dtype)));
    for (const ExpertCase& it : cases) expect_the_mixture(rig, is_exact(), it, {storage}, {it.tokens % 2, 5});
  }
}

TEST_P(OnEveryDevice, ExpertsMayDifferInFormAndTakeMoreRowsThanARunHolds) {
  const std::vector<Storage> all = every_storage();
  expect_the_mixture(rig, is_exact(), {900, 16, 64, Gating()}, {all.begin() + 2, all.end()}, {0, kExperts});
  expect_the_mixture(rig, is_exact(), {3, 600, 72, Gating()}, {{DType::bf16}}, {0, kExperts});
}

TEST_P(Reproducibly, ATokensMixtureDependsOnNeitherBatchNorRanks) {
  const ExpertCase it = {40, 32, 512, Gating(), /*has_bias=*/true};
  const std::vector<Storage> all = every_storage();
  const std::vector<Storage> storages = {all.begin() + 2, all.end()};
  const auto last_row = [&](const std::vector<Range>& shares, int64_t first_token) {
    const int64_t rows = it.tokens - first_token;
    const int64_t cols = it.outputs / 2;
    const Tensor sums = {rig.upload(std::vector<double>(rows * cols)), rows, cols, cols, DType::f64};
    for (const Range held : shares) mix(rig, it, storages, held, sums, first_token);
    return rig.download(static_cast<const double*>(sums.address(rows - 1, 0)), cols);
  };
  const std::vector<double> whole = last_row({{0, kExperts}}, 0);
  EXPECT_NE(whole.front(), 0);
  EXPECT_EQ(last_row({{4, 6}, {0, 1}, {1, 4}}, 0), whole);
  EXPECT_EQ(last_row({{0, kExperts}}, it.tokens - 1), whole);
}

}  // namespace
}  // namespace shoal::testing
