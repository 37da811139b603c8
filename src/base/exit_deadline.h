#pragma once

#include <chrono>
#include <string>
#include <thread>

namespace shoal {

// How long a failed rank may take to clean up.
inline constexpr std::chrono::seconds kAbortPatience{5};

// Ends the process with a last line, unless it is destroyed in time. It stands behind calls that can hang
// beyond our reach.
class ExitDeadline {
 public:
  ExitDeadline(std::chrono::seconds patience, int exit_code, std::string last_line);

 private:
  std::jthread timer_;
};

// Returns false as soon as `stop` is requested.
bool sleep_unless_stopped(const std::stop_token& stop, std::chrono::milliseconds length);

}  // namespace shoal
