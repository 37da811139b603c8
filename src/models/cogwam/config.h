#pragma once

#include <string>
#include <vector>

#include "image/patch_grid.h"
#include "models/interface/model.h"
#include "text/prompt_template.h"

namespace shoal::cogwam {

// A policy has the first in place of config.json. The second lists its tensors' types and shapes.
inline constexpr std::string_view kPolicyFile = "inference_config.yaml";
inline constexpr std::string_view kShapeListFile = "checkpoint_keys.json";
inline constexpr std::string_view kStatisticsFile = "dataset_statistics.json";

struct PlannerConfig {
  int64_t world_queries = 0;
  int64_t action_queries = 0;
  // These four are appended to the tokenizer, in this order.
  std::string world_token;
  std::string action_token;
  std::string keep_token;
  std::string update_token;
  PromptTemplate prompt;
  int64_t max_new_tokens = 0;

  int64_t queries() const { return world_queries + action_queries; }
};

struct StreamConfig {
  int64_t width = 0;
  int64_t mlp_width = 0;
};

struct FlowConfig {
  int64_t block_count = 0;
  HeadsSpec heads;
  StreamConfig world;
  StreamConfig action;
  double epsilon = 0;
  int64_t time_frequencies = 0;
  PatchGrid world_grid;
  double shift = 0;       // of the schedule, towards noise
  double time_scale = 0;  // the time of pure noise
  int64_t usual_steps = 0;
};

// inference_config.yaml, as far as inference depends on it.
struct Config {
  static Config read(const ModelSource& source);

  Path base_vlm;
  Path dino;
  PlannerConfig planner;
  FlowConfig flow;
  int64_t image_width = 0;
  int64_t image_height = 0;
  int64_t horizon = 0;  // actions in a chunk
  int64_t action_size = 0;
  int64_t state_size = 0;
};

}  // namespace shoal::cogwam
