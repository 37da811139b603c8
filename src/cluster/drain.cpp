#include "cluster/drain.h"

#include <atomic>
#include <chrono>
#include <csignal>

namespace shoal {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<Clock::rep> requested_at = 0;
static_assert(decltype(requested_at)::is_always_lock_free, "a signal handler sets it");

}  // namespace

void listen_for_drain() {
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { request_drain(); };
  action.sa_flags = SA_RESTART;
  sigaction(SIGUSR1, &action, nullptr);
}

void request_drain() {
  Clock::rep never = 0;
  requested_at.compare_exchange_strong(never, Clock::now().time_since_epoch().count());
}

std::optional<double> seconds_since_drain() {
  const Clock::duration since_epoch(requested_at);
  if (since_epoch.count() == 0) return std::nullopt;
  return std::chrono::duration<double>(Clock::now() - Clock::time_point(since_epoch)).count();
}

}  // namespace shoal
