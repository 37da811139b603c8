#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "apps/server/call.h"
#include "apps/server/served_model.h"
#include "models/cogwam/policy.h"

namespace shoal::server {

// CogWAM's own protocol: a MessagePack map in each WebSocket message.

// What the server says first.
std::string write_greeting(const ServedModel& model, const policy::Policy& policy);

// Throws an InputError unless the message is a map. The model and the policy must outlive the call.
std::unique_ptr<Call> make_policy_call(std::string_view message, const ServedModel& model,
                                       const policy::Policy& policy);

}  // namespace shoal::server
