#pragma once

#include "core/units.h"

namespace shoal {

// Paces a polling loop, because MPI's own waits burn a core. It spins at first, then sleeps for a small
// fraction of the time already waited, which bounds both the added latency and the load of an idle rank.
class Backoff {
 public:
  void pause() const;

 private:
  Stopwatch waited_;
};

template <typename Condition>
void wait_until(Condition condition) {
  for (const Backoff backoff; !condition();) backoff.pause();
}

}  // namespace shoal
