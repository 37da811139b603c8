#pragma once

#include <optional>

#include "cluster/collectives/communicator.h"
#include "layers/step.h"
#include "models/interface/sample.h"

// Steps and results as bytes. All ranks run one binary, so the layout is the machine's own.

namespace shoal {

// Only the first stage needs a step's images. No step at all is the order to stop.
Mailbox::Message encode_step(const std::optional<Step>& step, bool with_images);
std::optional<Step> decode_step(const Mailbox::Message& message);

struct ReplicaResult {
  int replica = 0;
  StepResult samples;
  bool is_of_draft_model = false;
};

Mailbox::Message encode_result(const ReplicaResult& result);
ReplicaResult decode_result(const Mailbox::Message& message);

}  // namespace shoal
