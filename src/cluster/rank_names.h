#pragma once

#include <span>
#include <string>

#include "cluster/collectives/mpi/roll_call.h"

namespace shoal {

// "rank 1 on a", or "ranks 2-3 on b, rank 5 on c and 12 more". The ranks must be in order.
std::string name_ranks(std::span<const RankOnHost> ranks);

}  // namespace shoal
