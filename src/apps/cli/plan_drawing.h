#pragma once

#include <string>

#include "cluster/placement/plan.h"

namespace shoal::cli {

// "FAMILY on 8 GPUs in 2 nodes: --tp 4 --pp 2 --dp 1"
std::string headline(const ModelDescription& model, const ClusterSpec& cluster, const Plan& plan);

// An SVG image of the first few replicas: who holds which layers and heads, and how full each rank is.
std::string draw_plan(const ModelDescription& model, const ClusterSpec& cluster, const Plan& plan);

// Such as "0-31", or "all, width 0-383".
std::string describe_experts(const ModelDescription& model, const RankPlan& rank);

}  // namespace shoal::cli
