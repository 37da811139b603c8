#pragma once

#include <array>
#include <string>

#include "models/shared/config_keys.h"

// The keys and tensor names that mixtures of experts in transformers' style share.

namespace shoal {

// A layer's routed experts, and what they are called within its block.
struct RoutedExperts {
  // `count_key` and `width_key` are required. transformers takes num_local_experts for any other `count_key`.
  static RoutedExperts of(const JsonObject& config, std::string_view count_key, std::string_view width_key,
                          int64_t usual_top_k);

  int64_t hidden_size = 0;
  int64_t count = 0;
  int64_t width = 0;
  Activation activation = Activation::silu;
  Router router;
  Bias bias = Bias::without;  // of the router too

  std::string router_module = "gate";
  std::array<std::string, 3> modules = {"gate_proj", "up_proj", "down_proj"};  // after "experts.<number>."
  std::array<std::string, 2> stacks = {"experts.gate_up_proj", "experts.down_proj"};
};

// `block` is the scope that holds the router and the experts.
ExpertsSpec standard_experts(const TableScope& block, const RoutedExperts& experts);
// shared_expert, under the sigmoid of shared_expert_gate.
void add_gated_shared_expert(const TableScope& block, const JsonObject& config, ExpertsSpec& spec);

}  // namespace shoal
