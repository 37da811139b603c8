#pragma once

#include <vector>

#include "cluster/hardware.h"

// Both are collective, and give a figure for each rank. All ranks work at once, as they share memory channels
// and cores in a run too.

namespace shoal {

// In bytes per second: of plain reading on CPUs, and of a copy's reading and writing on a GPU.
std::vector<double> measure_bandwidth(Job& job, const Hardware& hardware);

// The cluster's ranks, with the speeds of real products of 4-bit weights in place of the assumed ones.
std::vector<Processor> measure_processors(Job& job, const Hardware& hardware);

}  // namespace shoal
