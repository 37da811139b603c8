#pragma once

#include <vector>

#include "models/cogwam/dino.h"
#include "models/cogwam/flow_block.h"

namespace shoal::cogwam {

struct StreamSpec {
  MlpSpec context;
  MlpSpec time_embedding;
  LinearSpec time_projection;
  std::vector<FlowBlockSpec> blocks;
};

// The two-stream transformer. The world stream reads the image once, and the action stream attends to its
// keys and values at every step of the flow.
struct StreamsSpec {
  DinoSpec dino;
  LinearSpec state_input;
  LinearSpec world_input;
  TensorId frame_embedding = 0;  // its first row is for the present
  StreamSpec world;
  LinearSpec action_input;
  StreamSpec action;
  LinearSpec action_output;
  std::vector<int64_t> layer_of_block;  // the planner's, whose stage holds that block of both streams
};

// Adds the tensors to `model`, which has the planner already.
StreamsSpec describe_streams(const Config& config, DinoSpec dino, ModelDescription& model);

}  // namespace shoal::cogwam
