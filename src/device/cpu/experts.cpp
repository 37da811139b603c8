#include "device/cpu/experts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "device/cpu/linear.h"

namespace shoal::cpu {
namespace {

using PerExpert = std::array<float, kMaxExperts>;

// Only what has been chosen has a lower key, so that even a row of NaN gets `top_k` different experts.
constexpr float kLeastKey = std::numeric_limits<float>::lowest();

int64_t take_best(std::span<float> keys) {
  const auto best = std::ranges::max_element(keys);
  *best = kNoLogit;
  return best - keys.begin();
}

void keep_best_groups(const Router& router, std::span<float> keys) {
  const int64_t size = std::ssize(keys) / router.groups;
  PerExpert buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const std::span totals = std::span(buffer).first(router.groups);
  for (int64_t group = 0; group < router.groups; ++group) {
    float best = kNoLogit;
    float second = kNoLogit;
    for (const float key : keys.subspan(group * size, size)) {
      second = std::max(second, std::min(best, key));
      best = std::max(best, key);
    }
    totals[group] = std::max(best + second, kLeastKey);
  }
  for (int64_t kept = 0; kept < router.top_groups; ++kept) take_best(totals);
  for (int64_t group = 0; group < router.groups; ++group) {
    if (totals[group] != kNoLogit) std::ranges::fill(keys.subspan(group * size, size), kLeastKey);
  }
}

void choose(const Kernels& kernels, const Router& router, std::span<const float> logits, int32_t* experts,
            float* weights) {
  PerExpert scores;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  PerExpert buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const std::span keys = std::span(buffer).first(logits.size());
  if (router.scoring == Router::sigmoid) {
    kernels.activate(Activation::sigmoid, logits.data(), nullptr, scores.data(), std::ssize(logits));
  } else {
    const float total = kernels.log_sum_exp(logits.data(), std::ssize(logits));
    std::ranges::transform(logits, scores.begin(), [&](float logit) { return std::exp(logit - total); });
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    keys[i] =
        std::max(kLeastKey, scores[i] + (router.correction_bias != nullptr ? router.correction_bias[i] : 0));
  }
  if (router.top_groups < router.groups) keep_best_groups(router, keys);
  float total = kRouterEpsilon;
  for (int64_t choice = 0; choice < router.top_k; ++choice) {
    experts[choice] = static_cast<int32_t>(take_best(keys));
    weights[choice] = scores[experts[choice]];
    total += weights[choice];
  }
  const float factor = router.renormalizes ? router.scale / total : router.scale;
  for (float& weight : std::span(weights, router.top_k)) weight *= factor;
}

// `routes.rows` holds the chosen experts at first.
void group_by_expert(const Routes& routes, ExpertLoad& load) {
  const std::span rows(routes.rows, routes.choices());
  std::array<int32_t, kMaxExperts> next_rows = {};  // counts at first
  for (const int32_t expert : rows) ++next_rows[expert];
  std::fill_n(routes.runs, routes.max_runs(), ExpertRun());
  ExpertRun* run = routes.runs;
  int32_t row = 0;
  for (int64_t expert = routes.held.begin; expert < routes.held.end; ++expert) {
    const int32_t count = std::exchange(next_rows[expert], row);
    for (int64_t index = 0; index < ceil_div(count, kMaxMatmulTokens); ++index) {
      const auto length = static_cast<int32_t>(deal(count, ceil_div(count, kMaxMatmulTokens), index).size());
      *run++ = {static_cast<int32_t>(expert - routes.held.begin), std::exchange(row, row + length), length};
    }
    if (count > 0) ++load.reads;
  }
  load.rows += row;
  for (int64_t choice = 0; choice < routes.choices(); ++choice) {
    rows[choice] = routes.held.contains(rows[choice]) ? next_rows[rows[choice]]++ : -1;
    if (rows[choice] >= 0) routes.row_tokens[rows[choice]] = static_cast<int32_t>(choice / routes.top_k);
  }
}

Range rows_of(std::span<const ExpertRun> runs) { return {runs.front().first_row, runs.back().rows().end}; }

// The inputs of these runs, side by side and each in its expert's order.
Tensor inputs_of(Context& context, const ExpertProjection& projection, const Routes& routes,
                 std::span<const ExpertRun> runs, Tensor input) {
  const Range rows = rows_of(runs);
  if (!projection.reads_tokens && projection.reordered.empty()) return input.row_range(rows);
  const Tensor gathered =
      Tensor::of(context.expert_inputs.at_least<float>(rows.size() * input.cols), rows.size(), input.cols);
  context.for_each(rows.size(), rows.size() * input.cols, [&](int64_t index) {
    const int64_t row = rows.begin + index;
    const ExpertRun& run = *std::prev(std::ranges::upper_bound(runs, row, {}, &ExpertRun::first_row));
    const float* source = input.row(projection.reads_tokens ? routes.row_tokens[row] : row);
    if (const int32_t* order = projection.stack.matrices()[run.expert].input_order) {
      std::transform(order, order + input.cols, gathered.row(index), [&](int32_t i) { return source[i]; });
    } else {
      std::copy_n(source, input.cols, gathered.row(index));
    }
  });
  return gathered;
}

void multiply_runs(Context& context, const ExpertProjection& projection, const Routes& routes,
                   std::span<const ExpertRun> runs, Tensor input, Tensor output) {
  const Range rows = rows_of(runs);
  const Tensor inputs = inputs_of(context, projection, routes, runs, input);
  std::vector<Product> products;
  for (const ExpertRun& run : runs) {
    const ExpertMatrix& matrix = projection.stack.matrices()[run.expert];
    products.push_back({static_cast<const CpuWeight*>(matrix.weight), matrix.bias,
                        inputs.row_range(run.rows().shifted(-rows.begin)), output.row_range(run.rows())});
  }
  linear_together(context, products);
  if (!projection.gating) return;
  context.for_each(rows.size(), rows.size() * output.cols, [&, gating = *projection.gating](int64_t index) {
    float* values = output.row(rows.begin + index);
    context.kernels.gate(gating, values + (output.cols / 2), values, output.cols / 2);
  });
}

template <typename Sum>
void combine_as(const Context& context, const Routes& routes, Tensor rows, bool accumulates, Tensor sums) {
  context.for_each(sums.rows, sums.rows * routes.top_k * sums.cols, [&](int64_t token) {
    const std::span totals(static_cast<Sum*>(sums.address(token, 0)), sums.cols);
    if (!accumulates) std::ranges::fill(totals, 0);
    for (int64_t choice = token * routes.top_k; choice < (token + 1) * routes.top_k; ++choice) {
      if (routes.rows[choice] < 0) continue;
      const float* values = rows.row(routes.rows[choice]);
      const Sum weight = routes.weights[choice];
      for (int64_t i = 0; i < sums.cols; ++i) {
        if constexpr (std::is_same_v<Sum, double>) {
          totals[i] += on_grid(weight * values[i]);
        } else {
          totals[i] += weight * values[i];
        }
      }
    }
  });
}

}  // namespace

void route(const Context& context, const Router& router, Tensor logits, const Routes& routes,
           ExpertLoad& load) {
  context.for_each(logits.rows, logits.rows * logits.cols * router.top_k, [&](int64_t token) {
    const int64_t first = token * router.top_k;
    choose(context.kernels, router, std::span(logits.row(token), logits.cols), routes.rows + first,
           routes.weights + first);
  });
  group_by_expert(routes, load);
}

// A few runs at a time, so that their inputs and outputs stay cached from one stage to the next.
void expert_linear(Context& context, const ExpertProjection& projection, const Routes& routes, Tensor input,
                   Tensor output) {
  const ExpertRun* first = routes.runs;
  const ExpertRun* const last = std::ranges::find(first, first + routes.max_runs(), 0, &ExpertRun::row_count);
  while (first != last) {
    const ExpertRun* end = std::find_if(first, last, [&](const ExpertRun& run) {
      return run.rows().end - first->first_row > kMaxMatmulTokens;
    });
    multiply_runs(context, projection, routes, {first, end}, input, output);
    first = end;
  }
}

void combine_experts(const Context& context, const Routes& routes, Tensor rows, bool accumulates,
                     Tensor sums) {
  (sums.dtype == DType::f64 ? combine_as<double> : combine_as<float>)(context, routes, rows, accumulates,
                                                                      sums);
}

}  // namespace shoal::cpu
