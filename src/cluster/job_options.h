#pragma once

#include <string>

namespace shoal {

// The flags of the same names. Times are in seconds.
struct JobOptions {
  std::string interface;          // a name or a subnet; chosen if empty
  double start_timeout = 120;     // 0 waits for ever
  double heartbeat_timeout = 12;  // 0 never gives a rank up
  double drain_timeout = 60;
  double stall_timeout = 40;  // 0 waits for ever
};

}  // namespace shoal
