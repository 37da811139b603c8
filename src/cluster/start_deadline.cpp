#include "cluster/start_deadline.h"

#include <bit>
#include <chrono>
#include <cstdlib>

#include "base/error.h"
#include "base/exit_deadline.h"
#include "base/log.h"
#include "cluster/rank_names.h"

namespace shoal {
namespace {

using std::chrono::milliseconds;

std::string explain(double seconds) {
  const std::optional<std::vector<RankOnHost>> absent = find_absent_ranks();
  if (!absent) return "";
  if (absent->empty()) {
    return fmt::format(
        "all ranks have started, but cannot reach each other after {} s; choose a network "
        "with --interface",
        seconds);
  }
  return fmt::format(
      "{} did not start within {} s; check the node and its file systems, or raise --start-timeout",
      name_ranks(*absent), seconds);
}

void watch(const std::stop_token& stop, double seconds) {
  const milliseconds half(static_cast<int64_t>(seconds * 500));
  if (!sleep_unless_stopped(stop, half)) return;
  const bool has_signed_in = sign_in();
  if (!sleep_unless_stopped(stop, half)) return;
  if (!has_signed_in) sign_in();
  // Low ranks speak first, and the launcher ends the others before their turn.
  const milliseconds turn(4000 * std::bit_width(static_cast<unsigned>(launched_rank())));
  if (!sleep_unless_stopped(stop, turn)) return;

  const std::string unexplained = fmt::format(
      "not all ranks started within {} s, and the launcher does not say which; see --start-timeout", seconds);
  const ExitDeadline deadline(2 * kAbortPatience, kExitStoppedEarly, unexplained);
  const std::string explanation = explain(seconds);
  if (stop.stop_requested()) return;
  log_line(LogLevel::error, explanation.empty() ? unexplained : explanation);
  std::_Exit(kExitStoppedEarly);
}

}  // namespace

StartDeadline::StartDeadline(double seconds) {
  if (seconds > 0) timer_ = std::jthread(watch, seconds);
}

}  // namespace shoal
