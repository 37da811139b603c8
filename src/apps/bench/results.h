#pragma once

#include <optional>
#include <span>
#include <vector>

#include "apps/bench/round.h"
#include "base/json.h"
#include "engine/session.h"

namespace shoal::timing {

// One line of a benchmark.
struct Case {
  std::optional<int64_t> input_len;  // both absent for a file's requests
  std::optional<int64_t> output_len;
  int64_t batch_size = 1;
  std::vector<Round> rounds;  // without the warm-up
};

// What docs/bench.md describes. `ranks` has an object for each, and `bandwidths` its bytes per second.
OrderedJson describe_results(const Session& session, std::span<const Case> cases, OrderedJson ranks,
                             std::span<const double> bandwidths);

}  // namespace shoal::timing
