#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "cluster/collectives/communicator.h"

namespace shoal {

// In microseconds since the rank started.
struct WorkTimes {
  int64_t idle = 0;
  int64_t computing = 0;
  int64_t waiting = 0;  // for other ranks, within a step
};

// Adds up what a rank's worker thread does with its time. Any thread may read it.
class WorkClock {
 public:
  enum class State : uint8_t { idle, computing, waiting };

  using Clock = std::chrono::steady_clock;

  // The texts are literals.
  struct Activity {
    State state = State::idle;
    const char* name = "wait for a step";
    const char* unit = nullptr;  // of `amount`, if there is one
    int64_t amount = 0;
  };
  // It lasts until the next.
  struct Mark {
    Clock::time_point time;
    Activity activity;
  };

  // Holds the clock in an activity, and then returns it to the one before.
  class Span {
   public:
    Span(WorkClock& clock, const Activity& activity) : clock_(clock), before_(clock.enter(activity)) {}
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span() { clock_.enter(before_); }

   private:
    WorkClock& clock_;
    Activity before_;
  };

  WorkTimes read() const;
  bool is_computing() const;

  // Keeps the next `count` changes of activity, until they are taken.
  void keep_marks(size_t count);
  std::vector<Mark> take_marks();

 private:
  Activity enter(const Activity& activity);

  mutable std::mutex mutex_;
  Mark current_ = {Clock::now()};
  std::array<Clock::duration, 3> spent_ = {};  // by state, up to the current mark
  std::vector<Mark> marks_;
  size_t max_marks_ = 0;
};

// The same group, whose calls within a step count as waiting. A GPU's only enqueue, so its waits count as
// computing, unless there is a `finish` to call before and after each.
std::unique_ptr<Communicator> with_timed_waits(std::unique_ptr<Communicator> group, WorkClock& clock,
                                               std::function<void()> finish = nullptr);

}  // namespace shoal
