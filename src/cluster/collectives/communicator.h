#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "device/tensor.h"

namespace shoal {

// Moves device memory within a group of ranks. All members call the collectives in the same order and with
// the same sizes. Calls are ordered with the device's operations.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Sums a contiguous tensor in place: float32, float64 or the device's activations.
  virtual void all_reduce(Tensor values) = 0;
  // `all` receives every rank's `bytes`, in order of rank.
  virtual void all_gather(const void* mine, int64_t bytes, void* all) = 0;
  virtual void broadcast(void* data, int64_t bytes, int root) = 0;

  // The peer may be busy for long, so these wait without occupying a core.
  virtual void send(const void* data, int64_t bytes, int to) = 0;
  virtual void receive(void* data, int64_t bytes, int from) = 0;
};

// Host messages of any size between ranks. No call waits for a peer, and messages between two ranks keep
// their order. One thread of each rank may use it.
class Mailbox {
 public:
  using Message = std::vector<std::byte>;

  virtual ~Mailbox() = default;

  virtual void post(std::shared_ptr<const Message> message, int to) = 0;
  // Moves posted messages along; returns whether all have left.
  virtual bool flush() = 0;
  virtual std::optional<Message> try_receive() = 0;
};

}  // namespace shoal
