#include "base/backoff.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace shoal {

void Backoff::pause() const {
  constexpr double kMaxPauseMicroseconds = 2000;
  constexpr double kPauseFraction = 1.0 / 64;
  const double waited = waited_.seconds() * 1e6;
  if (waited < spin_seconds_ * 1e6) {
    std::this_thread::yield();
    return;
  }
  const auto length = static_cast<int>(std::min(waited * kPauseFraction, kMaxPauseMicroseconds));
  std::this_thread::sleep_for(std::chrono::microseconds(length));
}

}  // namespace shoal
