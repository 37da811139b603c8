#include <cstring>

#include "comm/communicator.h"
#include "core/error.h"

namespace shoal {
namespace {

class SoloCommunicator final : public Communicator {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }

  void all_reduce(Tensor /*values*/) override {}
  void all_gather(const void* mine, int64_t bytes, void* all) override {
    if (bytes > 0) std::memcpy(all, mine, bytes);
  }
  void broadcast(void* /*data*/, int64_t /*bytes*/, int /*root*/) override {}

  void send(const void* /*data*/, int64_t /*bytes*/, int /*to*/) override { expect(false, "a peer"); }
  void receive(void* /*data*/, int64_t /*bytes*/, int /*from*/) override { expect(false, "a peer"); }
};

}  // namespace

std::unique_ptr<Communicator> make_solo_communicator() { return std::make_unique<SoloCommunicator>(); }

}  // namespace shoal
