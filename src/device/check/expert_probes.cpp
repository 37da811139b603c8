#include "device/check/expert_probes.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/random.h"
#include "base/units.h"

namespace shoal::check {
namespace {

Routes blank_routes(Harness& harness, const Routes& shape) {
  return shape.in(harness.upload(std::vector<int32_t>(shape.word_count())));
}

// No two of a row are close, so that rounding decides no choice. Squares keep the sums of two apart as well.
std::vector<float> distinct_logits(int64_t tokens, int64_t experts) {
  std::vector<float> logits;
  std::vector<int64_t> order(experts);
  for (int64_t token = 0; token < tokens; ++token) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t expert) { return random_bits(random_bits(5, token), expert); });
    for (const int64_t place : order) {
      const float part = static_cast<float>(place + 1) / static_cast<float>(experts);
      logits.push_back(part + (2 * part * part));
    }
  }
  return logits;
}

// Devices may order and cut an expert's rows as they like, so this reads the expert and token of each choice.
void read_routes(Harness& harness, const Routes& routes) {
  const std::vector<float> weights = harness.download(routes.weights, routes.choices());
  const std::vector<int32_t> rows = harness.download(routes.rows, routes.choices());
  const std::vector<int32_t> tokens = harness.download(routes.row_tokens, routes.max_rows());
  const std::vector<ExpertRun> runs = harness.download(routes.runs, routes.max_runs());
  for (size_t choice = 0; choice < rows.size(); ++choice) {
    const int32_t row = rows[choice];
    const auto run = std::ranges::find_if(runs, [&](const ExpertRun& it) { return it.rows().contains(row); });
    harness.readings().add(weights[choice], 1e-4 * weights[choice]);
    harness.readings().add(run != runs.end() ? run->expert : -1);
    harness.readings().add(Range{0, std::ssize(tokens)}.contains(row) ? tokens[row] : row);
  }
}

// Of four experts, tokens take turns between two that have the known matrix. The others would show.
void run_expert_products(const ExpertUse& use, int64_t tokens, Harness& harness) {
  constexpr int64_t kExperts = 4;
  const MatmulUse& matmul = use.matmul;
  std::vector<int32_t> order(matmul.input.cols);
  std::iota(order.begin(), order.end(), 0);
  const ExpertMatrix known = {&matmul.facts->weight(),
                              matmul.has_bias ? harness.upload(matmul.biases()) : nullptr,
                              use.is_reordered ? harness.upload(order) : nullptr};
  const ExpertMatrix other = {matmul.facts->weights.back()};
  const std::unique_ptr<ExpertStack> stack = harness->stack({other, known, other, known});

  std::vector<float> logits(tokens * kExperts);
  for (int64_t token = 0; token < tokens; ++token) logits[(token * kExperts) + (token % 3 == 0 ? 1 : 3)] = 1;
  const Routes routes = blank_routes(harness, {tokens, 1, kExperts, {0, kExperts}});
  harness->route({.top_k = 1, .renormalizes = true}, harness.tensor_of(logits, Operand::floats(kExperts)),
                 routes, harness.upload<ExpertLoad>({{}}));
  Tensor input = matmul.make_input(harness, tokens);
  if (!use.reads_tokens) {
    const Tensor by_token = std::exchange(input, harness.poisoned(tokens, matmul.input));
    harness->zero(input);
    harness->add_rows(by_token, routes.row_tokens, 1, input);
  }
  const ExpertProjection projection = {*stack, use.reads_tokens, matmul.gate,
                                       use.is_reordered ? harness.poisoned(tokens, matmul.input) : Tensor()};
  const Tensor output = harness.poisoned(tokens, matmul.output);
  harness.run([&](int) { harness->expert_linear(projection, routes, input, output); });
  const Tensor by_token = harness.poisoned(tokens, Operand::floats(output.cols / (matmul.gate ? 2 : 1)));
  harness->combine_experts(routes, output.column_range({0, by_token.cols}), /*accumulates=*/false, by_token);
  harness.read(output, /*tolerance=*/0, /*compared_rows=*/0);
  harness.read(by_token, /*tolerance=*/0);
}

}  // namespace

Probe routing_probe(const Router& router, const Operand& logits, Range held, int64_t tokens) {
  const auto run = [=](Harness& harness) {
    Router own = router;
    if (own.correction_bias != nullptr) {
      std::vector<float> bias(logits.cols);
      bias.front() = 0.5F;
      bias.back() = -0.5F;
      own.correction_bias = harness.upload(bias);
    }
    const Tensor values = harness.tensor_of(distinct_logits(tokens, logits.cols), logits);
    const Routes routes = blank_routes(harness, {tokens, router.top_k, logits.cols, held});
    auto* load = harness.upload<ExpertLoad>({{}});
    harness.run([&](int) { harness->route(own, values, routes, load); });
    read_routes(harness, routes);
    const ExpertLoad counts = harness.download(load, 1).front();
    for (const int64_t count : {counts.rows, counts.reads}) harness.readings().add(static_cast<float>(count));
  };
  return {fmt::format("routing to {} of {} experts, {}", router.top_k, logits.cols, counted(tokens, "token")),
          run};
}

Probe combining_probe(int64_t top_k, const Operand& rows, bool accumulates, const Operand& sums) {
  constexpr int64_t kTokens = 3;
  constexpr int64_t kRows = 4;
  const auto run = [=](Harness& harness) {
    std::vector<int32_t> places(kTokens * top_k);
    for (size_t i = 0; i < places.size(); ++i) places[i] = static_cast<int32_t>((i + 1) % (kRows + 1)) - 1;
    const Routes routes = {.tokens = kTokens,
                           .top_k = top_k,
                           .weights = harness.random(1, Operand::floats(kTokens * top_k)).row(0),
                           .rows = harness.upload(places)};
    const Tensor values = harness.random(kRows, rows);
    const bool is_exact = sums.dtype == DType::f64;
    const Operand of_result = is_exact ? Operand::floats(sums.cols) : sums;
    const Tensor result = harness.random(kTokens, of_result);
    const Tensor exact = {harness.upload(std::vector<double>(kTokens * sums.cols, 0.25)), kTokens, sums.cols,
                          sums.cols, DType::f64};
    harness.run([&](int) {
      harness->combine_experts(routes, values, accumulates, is_exact ? exact : result);
      if (is_exact) harness->round_sums(exact, result);
    });
    harness.read(result, of_result.tolerance());
  };
  return {fmt::format("sum of {} experts' rows of {} {} {}", top_k, rows.describe(),
                      accumulates ? "onto" : "into", sums.describe()),
          run};
}

std::vector<Probe> ExpertUse::probes() const {
  std::vector<Probe> all;
  for (const int64_t tokens :
       matmul.activations == DType::bf16 ? std::vector<int64_t>{2, 20, 100} : std::vector<int64_t>{20}) {
    all.push_back({fmt::format("experts' {}{}, {}", is_reordered ? "reordered " : "", matmul.describe(),
                               counted(tokens, "token")),
                   [*this, tokens](Harness& harness) { run_expert_products(*this, tokens, harness); },
                   [*this, tokens] { return matmul.expected(tokens); }});
  }
  return all;
}

}  // namespace shoal::check
