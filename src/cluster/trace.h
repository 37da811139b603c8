#pragma once

#include <memory>
#include <string>

#include "base/file.h"
#include "cluster/job.h"

namespace shoal {

// A timeline of what every rank's WorkClock saw, in Chrome's trace format, which Perfetto opens. Both calls
// are collective.
class Trace {
 public:
  // Fails now if rank 0 cannot write the file. `role` describes this rank.
  Trace(Job& job, const Path& path, std::string role);

  void write();

 private:
  std::string own_events(const std::vector<WorkClock::Mark>& marks) const;

  Job& job_;
  std::string role_;
  std::unique_ptr<File> file_;  // on rank 0
  WorkClock::Clock::time_point origin_;
};

}  // namespace shoal
