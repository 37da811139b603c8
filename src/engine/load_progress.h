#pragma once

#include <cstdint>

#include "base/units.h"

namespace shoal {

// Logs every few seconds how far rank 0 has come with its weights.
class LoadProgress {
 public:
  explicit LoadProgress(int64_t total_bytes) : total_bytes_(total_bytes) {}

  void add(int64_t bytes);
  // Once every rank has loaded.
  void conclude(int64_t job_bytes) const;

 private:
  int64_t total_bytes_;
  int64_t loaded_bytes_ = 0;
  Stopwatch since_start_;
  Stopwatch since_line_;
};

}  // namespace shoal
