#pragma once

#include <string_view>

#include "base/json.h"
#include "engine/request_keys.h"
#include "shoal/request.h"

namespace shoal::policy {

// A request of `shoal act`. Image paths are taken relative to `folder`. Of `defaults`, the options and the
// number of steps count.
Request read_request(const JsonObject& line, const Request& defaults, const Path& folder);
KeyList request_keys();
// A robot's client may send it as a batch of one.
std::vector<double> read_state(const JsonObject& line);

}  // namespace shoal::policy
