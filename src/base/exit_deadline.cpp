#include "base/exit_deadline.h"

#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "base/log.h"

namespace shoal {

ExitDeadline::ExitDeadline(std::chrono::seconds patience, int exit_code, std::string last_line)
    : timer_([=, line = std::move(last_line)](const std::stop_token& stop) {
        if (!sleep_unless_stopped(stop, patience)) return;
        log_line(LogLevel::error, line);
        std::_Exit(exit_code);
      }) {}

bool sleep_unless_stopped(const std::stop_token& stop, std::chrono::milliseconds length) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  // The wait's own result cannot tell a stop from the end: libstdc++ returns false for a stop that comes
  // just after it has asked the predicate.
  std::condition_variable_any().wait_for(lock, stop, length, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace shoal
