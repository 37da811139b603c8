#pragma once

#include <memory>

#include "apps/server/call.h"
#include "models/interface/policy.h"

namespace shoal::server {

// A message that has come over a policy's WebSocket.
std::unique_ptr<Call> make_policy_call(std::unique_ptr<PolicyMessage> message);

}  // namespace shoal::server
