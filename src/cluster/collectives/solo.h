#pragma once

#include <cstring>

#include "base/error.h"
#include "cluster/collectives/communicator.h"

namespace shoal {

// The group of one, on host memory.
class SoloCommunicator : public Communicator {
 public:
  int rank() const final { return 0; }
  int size() const final { return 1; }

  void all_reduce(Tensor /*values*/) final {}
  void all_gather(const void* mine, int64_t bytes, void* all) override {
    if (bytes > 0) std::memcpy(all, mine, bytes);
  }
  void broadcast(void* /*data*/, int64_t /*bytes*/, int /*root*/) final {}

  void send(const void* /*data*/, int64_t /*bytes*/, int /*to*/) final { expect(false, "a peer"); }
  void receive(void* /*data*/, int64_t /*bytes*/, int /*from*/) final { expect(false, "a peer"); }
};

}  // namespace shoal
