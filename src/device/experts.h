#pragma once

#include <algorithm>
#include <cstdint>

#include "device/operands.h"

// What the operations of a mixture of experts work on. Pointers are to device memory.

namespace shoal {

inline constexpr int64_t kMaxExperts = 1024;
inline constexpr int64_t kMaxTopK = 32;

// How a token's logits, one for each expert, give its choices and their weights.
struct Router {
  enum Scoring : uint8_t { softmax, sigmoid };

  Scoring scoring = softmax;
  int64_t top_k = 0;
  bool renormalizes = false;  // the weights of the choices then add up to `scale`
  float scale = 1;
  // Experts are in so many equal runs. Only the `top_groups` whose two best add up to most are chosen from.
  int64_t groups = 1;
  int64_t top_groups = 1;
  const float* correction_bias = nullptr;  // optional; it changes the choices, but not their weights
};

// Keeps sigmoid scores that are all zero from dividing by it.
inline constexpr float kRouterEpsilon = 1e-20F;

// Rows that go through one expert together.
struct ExpertRun {
  constexpr Range rows() const { return {first_row, first_row + row_count}; }

  int32_t expert = 0;  // counted from the first that the rank holds
  int32_t first_row = 0;
  int32_t row_count = 0;
};

// No device cuts an expert's rows into shorter runs.
inline constexpr int64_t kLeastRunRows = 8;

// What a rank's experts have done, summed over layers and steps.
struct ExpertLoad {
  uint64_t rows = 0;
  uint64_t reads = 0;  // of an expert's weights
};

// The choices of a step's tokens. Each choice of an expert that the rank holds gets a row, and the rows are
// grouped by expert. How many there are is known only on the device.
struct Routes {
  constexpr int64_t choices() const { return tokens * top_k; }
  constexpr int64_t max_rows() const { return tokens * std::min(top_k, held.size()); }
  constexpr int64_t max_runs(int64_t run_rows = kLeastRunRows) const {
    const int64_t experts = std::min(held.size(), max_rows());
    return std::min(experts + ((max_rows() - experts) / run_rows), experts * ceil_div(tokens, run_rows));
  }

  // Only the weights and rows of the result count.
  Routes from(int64_t first_token) const {
    Routes later = *this;
    later.weights += first_token * top_k;
    later.rows += first_token * top_k;
    return later;
  }

  // The arrays lie in one buffer of so many 32-bit words.
  int64_t word_count() const { return (2 * choices()) + max_rows() + (3 * max_runs()); }
  Routes in(void* words) const {
    Routes placed = *this;
    placed.weights = static_cast<float*>(words);
    placed.rows = static_cast<int32_t*>(words) + choices();
    placed.row_tokens = placed.rows + choices();
    placed.runs = reinterpret_cast<ExpertRun*>(placed.row_tokens + max_rows());
    return placed;
  }

  int64_t tokens = 0;
  int64_t top_k = 0;
  int64_t expert_count = 0;
  Range held;

  float* weights = nullptr;       // [token][choice], the best first
  int32_t* rows = nullptr;        // likewise; negative for another rank's expert
  int32_t* row_tokens = nullptr;  // [row]
  ExpertRun* runs = nullptr;      // `max_runs`, in the order of their rows; the last may be empty
};

}  // namespace shoal
