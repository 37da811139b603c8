#pragma once

#include <nccl.h>

#include <chrono>
#include <functional>
#include <mutex>
#include <thread>

#include "cluster/collectives/communicator.h"
#include "device/cuda/stream.h"

namespace shoal::cuda {

// A non-blocking NCCL communicator from its start to its end, which is the only kind that can be aborted.
// A failure of a peer or a link is an Interruption, and a fault of the set-up an InputError.
class NcclGroup final : public Link {
 public:
  // Collective over `host_group`, which carries the unique id.
  NcclGroup(Communicator& host_group, Stream& stream);
  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;
  ~NcclGroup() override;

  // Returns once the operation is on the stream, so that later kernels follow it.
  void enqueue(const std::function<ncclResult_t(ncclComm_t, cudaStream_t)>& operation);

  void poll() override;
  void abort() override;

 private:
  void require(ncclResult_t result) const;
  // These two need the mutex, once the watchdog runs.
  ncclResult_t state() const;
  ncclResult_t settle(ncclResult_t result, double patience_seconds) const;
  void watch(const std::stop_token& stop);

  Stream& stream_;
  std::timed_mutex mutex_;  // NCCL allows one thread at a time
  ncclComm_t handle_ = nullptr;
  std::jthread watchdog_;
};

// Aborts all of a stream's groups at once. One alone would wait for its kernels, which may lie behind
// another's.
void abort_groups(Stream& stream);

}  // namespace shoal::cuda
