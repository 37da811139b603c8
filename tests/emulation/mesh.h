#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace shoal::emulation {

// Unix sockets between every two ranks of a group, which is what the stand-in for NCCL has for a network.
class Mesh {
 public:
  // One message to a peer, and one from it.
  struct Swap {
    int peer = 0;
    std::vector<std::byte> outgoing;
    std::vector<std::byte> incoming;  // of the expected size
    size_t sent = 0;
    size_t received = 0;
  };
  enum class Progress : uint8_t { pending, done, broken };

  // Returns once the others have come. Their sockets' paths start with `prefix`.
  Mesh(const std::string& prefix, int rank, int size);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh();

  // Waits a few milliseconds at most.
  Progress advance(std::span<Swap> swaps) const;

 private:
  std::vector<int> sockets_;  // by peer
};

}  // namespace shoal::emulation
