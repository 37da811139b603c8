#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>

#include "comm/communicator.h"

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

  // Holds the clock in a state, and then returns it to the one before.
  class Span {
   public:
    Span(WorkClock& clock, State state) : clock_(clock), before_(clock.enter(state)) {}
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span() { clock_.enter(before_); }

   private:
    WorkClock& clock_;
    State before_;
  };

  WorkTimes read() const;

 private:
  using Clock = std::chrono::steady_clock;

  State enter(State state);

  mutable std::mutex mutex_;
  State state_ = State::idle;
  Clock::time_point entered_ = Clock::now();
  std::array<Clock::duration, 3> spent_ = {};  // by state, up to `entered_`
};

// The same group, whose calls count as waiting. A GPU's only enqueue, so its waits count as computing.
std::unique_ptr<Communicator> with_timed_waits(std::unique_ptr<Communicator> group, WorkClock& clock);

}  // namespace shoal
