#include "models/interface/sequence.h"

#include <random>

namespace shoal {

uint64_t seed_for(const GenerationOptions& options) {
  if (options.seed) return static_cast<uint64_t>(*options.seed);
  std::random_device entropy;
  return (uint64_t{entropy()} << 32) | entropy();
}

}  // namespace shoal
