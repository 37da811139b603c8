#include "comm/backoff.h"

#include <algorithm>
#include <thread>

namespace shoal {

std::chrono::microseconds Backoff::next_pause() const {
  constexpr double kSpinMicroseconds = 1000;
  constexpr double kMaxPauseMicroseconds = 2000;
  constexpr double kPauseFraction = 1.0 / 64;
  const double waited = waited_.seconds() * 1e6;
  if (waited < kSpinMicroseconds) return {};
  return std::chrono::microseconds(
      static_cast<int>(std::min(waited * kPauseFraction, kMaxPauseMicroseconds)));
}

void Backoff::pause() const {
  const std::chrono::microseconds length = next_pause();
  if (length.count() == 0) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(length);
  }
}

}  // namespace shoal
