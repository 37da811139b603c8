#pragma once

#include <memory>

#include "cluster/collectives/communicator.h"

namespace shoal {

// MPI, from its start to its end. What it makes must be destroyed first. A failure of MPI itself ends the
// job.
class MpiWorld {
 public:
  // Whether mpirun or srun started this process, or the program has started MPI.
  static bool is_launched();

  MpiWorld();
  MpiWorld(const MpiWorld&) = delete;
  MpiWorld& operator=(const MpiWorld&) = delete;
  ~MpiWorld();

  // These three are collective.
  // The group of the ranks that pass the same `color`, ordered by `key` and then by rank, on host memory.
  std::unique_ptr<Communicator> split(int color, int key) const;
  std::unique_ptr<Mailbox> open_mailbox() const;
  // A barrier that sleeps.
  void wait_for_all() const;

 private:
  bool is_borrowed_;  // from a program that has started MPI itself
};

}  // namespace shoal
