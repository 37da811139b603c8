#pragma once

#include "base/units.h"

namespace shoal {

// Paces a polling loop, because MPI's own waits burn a core. It spins at first, then sleeps for a small
// fraction of the time already waited, which bounds both the added latency and the load of an idle rank.
class Backoff {
 public:
  explicit Backoff(double spin_seconds = 1e-3) : spin_seconds_(spin_seconds) {}

  void pause() const;

 private:
  double spin_seconds_;
  Stopwatch waited_;
};

template <typename Condition>
void wait_until(Condition condition) {
  for (const Backoff backoff; !condition();) backoff.pause();
}

}  // namespace shoal
