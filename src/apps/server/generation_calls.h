#pragma once

#include <memory>
#include <string>

#include "apps/server/call.h"
#include "apps/server/served_model.h"

namespace shoal::server {

// /v1/chat/completions and /v1/completions. The model must outlive what these make.
std::unique_ptr<Call> make_chat_call(std::string body, const ServedModel& model);
std::unique_ptr<Call> make_completion_call(std::string body, const ServedModel& model);
// A request and a result as `generate` has them in its files.
std::unique_ptr<Call> make_native_call(std::string body, const ServedModel& model);

}  // namespace shoal::server
