#pragma once

#include "cluster/placement/plan.h"
#include "layers/decoder.h"
#include "layers/task_runner.h"

namespace shoal {

// Runs a stage's largest task, image and step on a device that computes nothing, as the first of `tp` ranks.
// The runner may be null. Returns the workspace that this took, with an empty page table.
WorkspaceSize rehearse(Device& device, int tp, const Limits& limits, int64_t hidden_size,
                       DecoderStage& decoder, const TaskRunner* runner);

}  // namespace shoal
