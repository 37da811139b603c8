#include <gmock/gmock.h>

#include <chrono>
#include <thread>

#include "base/exit_deadline.h"

namespace shoal::testing {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void spin_until(Clock::time_point moment) {
  while (Clock::now() < moment) {
  }
}

// What an hour's sleep reports when it is stopped `delay` after it begins, which may be negative.
bool sleep_and_stop_after(std::chrono::nanoseconds delay) {
  const Clock::time_point start = Clock::now() + 100us;  // by when the thread runs, as a rule
  bool has_slept = false;
  std::jthread sleeper([&](const std::stop_token& stop) {
    spin_until(start);
    has_slept = sleep_unless_stopped(stop, 1h);
  });
  spin_until(start + delay);
  sleeper = {};
  return has_slept;
}

// Otherwise a deadline that is met at once ends a healthy process.
TEST(Sleep, AStopAtAnyMomentIsNeverTakenForItsEnd) {
  int mistaken = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    if (sleep_and_stop_after(trial * 1ns - 1us)) ++mistaken;
  }
  EXPECT_EQ(mistaken, 0);
}

TEST(Sleep, LastsItsLengthWithoutAStop) {
  const std::stop_source source;
  const auto start = Clock::now();
  EXPECT_TRUE(sleep_unless_stopped(source.get_token(), 20ms));
  EXPECT_GE(Clock::now() - start, 20ms);
}

}  // namespace
}  // namespace shoal::testing
