#pragma once

#include <memory>
#include <string>

#include "apps/server/call.h"
#include "apps/server/served_model.h"

namespace shoal::server {

// /tokenize and /detokenize, in vLLM's form. The model must outlive what these make.
std::unique_ptr<Call> make_tokenize_call(std::string body, const ServedModel& model);
std::unique_ptr<Call> make_detokenize_call(std::string body, const ServedModel& model);

}  // namespace shoal::server
