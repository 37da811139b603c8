#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cluster/beat.h"
#include "cluster/interfaces.h"
#include "cluster/job_options.h"

namespace shoal {

// A thread that ends the process when a rank falls silent or stalls, or a drain runs out of time. It has a
// UDP socket of its own, because a hung collective cannot report itself, and it beats however long the rank
// computes.
//
// Each rank beats to rank 0, which answers. Whoever decides that the job ends logs why, and tells all others.
class Monitor {
 public:
  struct Peer {
    std::string host;
    Interface interface;
    uint16_t port = 0;
  };

  Monitor(const JobOptions& options, const WorkClock& clock);
  ~Monitor();

  // Returns the port. A job of one rank needs none.
  uint16_t bind(const Interface& interface);
  void start(int rank, std::vector<Peer> peers, const Secret& secret);

  // A drain ends the job at once, unless rank 0 has called this.
  void wait_for_drains();
  // `warn` runs on the monitor's thread, shortly before the process ends. It replaces an earlier one.
  void before_ending(std::function<void()> warn);
  bool is_ending() const;
  // For rank 0. By rank.
  std::vector<Pulse> pulses() const;

 private:
  class Loop;

  std::unique_ptr<Loop> loop_;
};

}  // namespace shoal
