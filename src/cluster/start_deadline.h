#pragma once

#include <thread>

namespace shoal {

// Unless it is destroyed in time, ends the process with a line that names the ranks that have not started.
class StartDeadline {
 public:
  explicit StartDeadline(double seconds);

 private:
  std::jthread timer_;
};

}  // namespace shoal
