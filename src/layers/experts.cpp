#include "layers/experts.h"

#include <algorithm>
#include <span>

#include "device/exact_sum.h"

namespace shoal {
namespace {

LinearSpec part_of(const LinearSpec& fused, size_t index) {
  return {{fused.weights[index]}, fused.biases.empty() ? fused.biases : std::vector{fused.biases[index]}};
}

// Sums over the ranks what each one's experts give.
void reduce_rows(Runtime& runtime, const Routes& routes, Tensor rows, Tensor output) {
  Device& device = runtime.device;
  if (!device.is_reproducible()) {
    device.combine_experts(routes, rows, /*accumulates=*/false, output);
    runtime.tensor_group.all_reduce(output);
    return;
  }
  for (int64_t pass = 0; pass < ceil_div(output.rows, kExactRows); ++pass) {
    const Range tokens = nth_run(pass, kExactRows, output.rows);
    Workspace::Frame frame(runtime.workspace);
    const Tensor sums = frame.tensor(tokens.size(), output.cols, DType::f64);
    device.combine_experts(routes.from(tokens.begin), rows, /*accumulates=*/false, sums);
    runtime.tensor_group.all_reduce(sums);
    device.round_sums(sums, output.row_range(tokens));
  }
}

}  // namespace

ExpertLinear::ExpertLinear(const std::vector<LinearSpec>& experts, Loader& loader) {
  const auto hold = [&]<typename T>(const std::vector<T>& values) -> const T* {
    return values.empty() ? nullptr : vectors_.emplace_back(loader.upload(values)).template data<T>();
  };
  std::vector<ExpertMatrix> matrices;
  for (const LinearSpec& spec : experts) {
    const TensorId first = spec.weights.front();
    // A bias on partial sums must be added once.
    const bool has_bias =
        !spec.biases.empty() && slice_of(loader.spec(first), loader.shard()).columns.begin == 0;
    matrices.push_back({weights_.emplace_back(loader.matrix(spec.weights)).get(),
                        has_bias ? hold(read_biases(spec, loader)) : nullptr,
                        hold(loader.input_order(first))});
  }
  stack_ = loader.stack(std::move(matrices));
}

void ExpertLinear::apply(Runtime& runtime, const Routes& routes, bool reads_tokens,
                         const std::optional<Gating>& gating, Tensor input, Tensor output) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor reordered = stack_->is_reordered() ? frame.activations(output.rows, input.cols) : Tensor();
  runtime.device.expert_linear({*stack_, reads_tokens, gating, reordered}, routes, input, output);
}

MixtureOfExperts::MixtureOfExperts(const ExpertsSpec& spec, Loader& loader)
    : logits_(spec.logits, loader),
      correction_bias_(spec.correction_bias ? loader.floats(*spec.correction_bias) : Memory()),
      router_(spec.router),
      expert_count_(std::ssize(spec.routed)),
      outputs_(loader.spec(spec.routed.front().down.weights.front()).row_count()),
      gating_{spec.routed.front().activation, spec.clamp},
      held_(loader.shard().experts_of(expert_count_, spec.routed.front().width)) {
  router_.correction_bias = correction_bias_.data<float>();
  if (!held_.empty()) load_routed(spec, loader);
  if (spec.shared) {
    shared_.emplace(SharedExpert{Linear(spec.shared->up, loader), Linear(spec.shared->down, loader),
                                 spec.shared->activation});
  }
}

void MixtureOfExperts::load_routed(const ExpertsSpec& spec, Loader& loader) {
  const std::span held = std::span(spec.routed).subspan(held_.begin, held_.size());
  const auto load = [&](const auto& projection_of) {
    std::vector<LinearSpec> specs(held.size());
    std::ranges::transform(held, specs.begin(), projection_of);
    return ExpertLinear(specs, loader);
  };
  const bool share_inputs = std::ranges::all_of(held, [&](const MlpSpec& expert) {
    return loader.input_order(expert.up.weights.front()) == loader.input_order(expert.up.weights.back());
  });
  if (share_inputs) {
    up_.push_back(load(&MlpSpec::up));
  } else {
    for (const size_t part : {0, 1}) {
      up_.push_back(load([&](const MlpSpec& expert) { return part_of(expert.up, part); }));
    }
  }
  down_ = load(&MlpSpec::down);
}

void MixtureOfExperts::apply_routed(Runtime& runtime, const Routes& routes, Tensor input, Tensor rows) const {
  if (!down_) return;
  Workspace::Frame frame(runtime.workspace);
  const Tensor both = frame.activations(rows.rows, std::ssize(up_) * up_.front().outputs());
  const Tensor values = both.column_range({0, both.cols / 2});
  if (up_.size() == 1) {
    up_.front().apply(runtime, routes, /*reads_tokens=*/true, gating_, input, both);
  } else {
    const Tensor gates = both.column_range({values.cols, both.cols});
    runtime.device.zero(
        both);  // or the rows that no token takes might hold subnormal numbers, which are slow
    up_.front().apply(runtime, routes, /*reads_tokens=*/true, std::nullopt, input, values);
    up_.back().apply(runtime, routes, /*reads_tokens=*/true, std::nullopt, input, gates);
    runtime.device.gate(gating_, gates, values);
  }
  down_->apply(runtime, routes, /*reads_tokens=*/false, std::nullopt, values, rows);
}

void MixtureOfExperts::apply(Runtime& runtime, const TokenTypes& /*types*/, Tensor input,
                             Tensor output) const {
  Device& device = runtime.device;
  Workspace::Frame frame(runtime.workspace);
  const Tensor logits = frame.floats(input.rows, logits_.outputs());
  logits_.apply(runtime, input, logits);
  const Routes shape = {input.rows, router_.top_k, expert_count_, held_};
  const Routes routes = shape.in(frame.floats(1, shape.word_count()).data);
  device.route(router_, logits.column_range({0, expert_count_}), routes, runtime.expert_load);
  const Tensor rows = frame.activations(routes.max_rows(), output.cols);
  apply_routed(runtime, routes, input, rows);
  if (!shared_) {
    reduce_rows(runtime, routes, rows, output);
    return;
  }

  const Tensor both = frame.activations(input.rows, shared_->up.outputs());
  const Tensor values = both.column_range({0, both.cols / 2});
  shared_->up.apply_gated(runtime, shared_->activation, input, both);
  // Before the last projection, so that its partial sums can stay exact.
  if (logits.cols > expert_count_) {
    device.gate_rows(logits.column_range({expert_count_, logits.cols}), values);
  }
  shared_->down.apply(runtime, values, output, [&](Range tokens, Tensor sums) {
    device.combine_experts(routes.from(tokens.begin), rows, /*accumulates=*/true, sums);
  });
}

}  // namespace shoal
