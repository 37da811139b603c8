#pragma once

#include <optional>

// A drain is the request to stop soon and keep what is done. SIGUSR1 makes it, and heartbeats carry it to
// rank 0.

namespace shoal {

void listen_for_drain();
void request_drain();
// Absent if none was requested.
std::optional<double> seconds_since_drain();

}  // namespace shoal
