#include "engine/step_times.h"

#include <gtest/gtest.h>

namespace shoal::testing {
namespace {

TEST(StepTimes, InterpolateAndExtrapolate) {
  StepTimes times(1);
  EXPECT_EQ(times.seconds_for(1), 0);
  times.record(2, 10);
  EXPECT_EQ(times.seconds_for(8), 10);
  times.record(6, 14);
  EXPECT_EQ(times.seconds_for(1), 10);
  EXPECT_EQ(times.seconds_for(3), 11);
  EXPECT_EQ(times.seconds_for(8), 16);
}

TEST(StepTimes, IgnoreSlowFirstRunsAndOutliers) {
  StepTimes times(3);
  for (const double seconds : {50, 90}) times.record(1, seconds);
  EXPECT_FALSE(times.has_measured(1));
  for (const double seconds : {10, 70}) times.record(1, seconds);
  EXPECT_EQ(times.seconds_for(1), 10);
  for (int run = 0; run < 3; ++run) {
    times.record(2, 99);
    times.record(3, 12);
  }
  EXPECT_EQ(times.seconds_for(2), 12);
}

TEST(StepTimes, ForgetASizeThatNoLongerRuns) {
  StepTimes times(1);
  times.record(4, 99);
  for (int step = 0; step < 300; ++step) times.record(1, 10);
  EXPECT_FALSE(times.has_measured(4));
  EXPECT_EQ(times.seconds_for(4), 10);
}

}  // namespace
}  // namespace shoal::testing
