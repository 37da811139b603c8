#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace shoal::eval {

// Draws as Python's random.Random does, so that few-shot examples can be lm-evaluation-harness's own.
class PythonRandom {
 public:
  explicit PythonRandom(uint32_t seed);

  // As `sample(range(population), count)`.
  std::vector<int32_t> sample(int32_t population, int32_t count);

 private:
  int32_t below(int32_t limit);

  std::mt19937 twister_;
};

}  // namespace shoal::eval
