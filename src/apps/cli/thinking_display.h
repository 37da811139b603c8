#pragma once

#include <cstddef>

#include "shoal/request.h"

namespace shoal::cli {

// Shows one output's thinking in the log, line by line, so that standard output has only the answer.
class ThinkingDisplay {
 public:
  // An unfinished line waits until the thinking `has_ended`.
  void show(const Result& so_far, bool has_ended);

 private:
  size_t shown_ = 0;  // bytes
};

}  // namespace shoal::cli
