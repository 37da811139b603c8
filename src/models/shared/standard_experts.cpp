#include "models/shared/standard_experts.h"

#include <algorithm>

namespace shoal {

RoutedExperts RoutedExperts::of(const JsonObject& config, std::string_view count_key,
                                std::string_view width_key, int64_t usual_top_k) {
  constexpr std::string_view kOtherCountKey = "num_local_experts";
  const int64_t count =
      config.count(!config.has(count_key) && config.has(kOtherCountKey) ? kOtherCountKey : count_key,
                   std::nullopt, kMaxExperts);
  const int64_t top_k = config.count("num_experts_per_tok", usual_top_k, kMaxTopK);
  if (top_k > count) {
    config.reject("num_experts_per_tok", fmt::format("is {}, but there are only {} experts", top_k, count));
  }
  return {.hidden_size = config.count("hidden_size"),
          .count = count,
          .width = config.count(width_key),
          .activation = read_activation(config, "hidden_act", "silu"),
          .router = {.top_k = top_k, .renormalizes = true}};
}

ExpertsSpec standard_experts(const TableScope& block, const RoutedExperts& experts) {
  const int64_t hidden = experts.hidden_size;
  const auto& [gate, up, down] = experts.modules;
  const std::string prefix = block.full_name("experts.");
  ExpertsSpec spec = {
      .router = experts.router,
      .logits = block.router(experts.router_module, experts.count, hidden, experts.bias),
      .stacks = {
          {block.full_name(experts.stacks[0]),
           prefix,
           {gate, up},
           {experts.count, 2 * experts.width, hidden}},
          {block.full_name(experts.stacks[1]), prefix, {down}, {experts.count, hidden, experts.width}}}};
  const Partition width = Partition::blocks(experts.width);
  for (int64_t index = 0; index < experts.count; ++index) {
    const TableScope scope = block.inside(fmt::format("experts.{}.", index)).in_expert(index, experts.count);
    spec.routed.push_back({.width = width,
                           .activation = experts.activation,
                           .up = fuse({scope.split_outputs(up, {width}, hidden, experts.bias),
                                       scope.split_outputs(gate, {width}, hidden, experts.bias)}),
                           .down = scope.split_inputs(down, hidden, width, experts.bias)});
  }
  return spec;
}

void add_gated_shared_expert(const TableScope& block, const JsonObject& config, ExpertsSpec& spec) {
  const int64_t hidden = config.count("hidden_size");
  spec.logits = fuse({spec.logits, block.router("shared_expert_gate", 1, hidden, Bias::without)});
  spec.shared =
      standard_mlp(block.inside("shared_expert."), hidden, config.count("shared_expert_intermediate_size"),
                   spec.routed.front().activation, Bias::without);
}

}  // namespace shoal
