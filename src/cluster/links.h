#pragma once

#include <vector>

#include "cluster/hardware.h"

namespace shoal {

struct MeasuredLink {
  int from = 0;
  int to = 0;
  LinkSpeed speed;  // one way
};

// Collective. Times transfers between pairs of ranks, over the communicator and from the memory that a run
// would use. It takes every pair of a node's ranks and every pair of nodes; of more than eight, a ring.
std::vector<MeasuredLink> measure_links(Job& job, const Hardware& hardware);

}  // namespace shoal
