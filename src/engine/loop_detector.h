#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace shoal {

// Notices when a completion ends in the same run of tokens, several times over.
class LoopDetector {
 public:
  static constexpr int64_t kLongestRun = 256;
  // Shorter repeats are ordinary, as in rulers and rows of zeros.
  static constexpr int64_t kShortestLoop = 32;

  explicit LoopDetector(int64_t repeats) : repeats_(repeats) {}

  // To be called after each new token, with the whole completion.
  bool is_looping(std::span<const int32_t> tokens);

 private:
  int64_t repeats_;
  // For each period, how many of the last tokens equal the one that far before them.
  std::vector<int64_t> echoes_ = std::vector<int64_t>(kLongestRun + 1);
};

}  // namespace shoal
