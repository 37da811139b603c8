#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "models/cogwam/config.h"

// Where flow matching starts, and the steps that it takes.

namespace shoal::cogwam {

// At each step, actions += delta * velocity(actions, time).
struct FlowSchedule {
  std::vector<float> times;
  std::vector<float> deltas;
};

// What the action head turns into actions.
struct ActionInput {
  // As a FamilyTask carries it to the ranks, and back.
  std::vector<std::vector<float>> to_task_inputs() && {
    return {std::move(plan),  std::move(patches),        std::move(state),
            std::move(noise), std::move(schedule.times), std::move(schedule.deltas)};
  }
  static ActionInput of(const std::vector<std::vector<float>>& inputs) {
    return {inputs.at(0), inputs.at(1), inputs.at(2), inputs.at(3), {inputs.at(4), inputs.at(5)}};
  }

  std::vector<float> plan;     // the decoder's hidden states
  std::vector<float> patches;  // of the image
  std::vector<float> state;    // the robot's, normalized
  std::vector<float> noise;
  FlowSchedule schedule;
};

// What `torch.randn(count)` gives on a CPU after `torch.manual_seed(seed)`, for 16 values or more.
std::vector<float> normal_noise(uint64_t seed, int64_t count);

// `fast` rounds times and steps to bfloat16, as the policy's training and its own server do.
FlowSchedule flow_schedule(const FlowConfig& flow, int64_t steps, Precision precision);

}  // namespace shoal::cogwam
