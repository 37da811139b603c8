#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "device/cuda/runtime.h"

namespace shoal::cuda {

// Something outside this GPU on which a stream's work can wait for ever.
class Link {
 public:
  virtual ~Link() = default;

  // Throws if it has failed.
  virtual void poll() = 0;
  virtual void abort() = 0;
};

// The one stream on which a rank's kernels, copies and collectives run, in the order of their calls.
class Stream {
 public:
  Stream();

  cudaStream_t get() const { return stream_.get(); }

  void attach(Link& link) { links_.push_back(&link); }
  void detach(Link& link) { std::erase(links_, &link); }
  void abort_links();
  // From any thread. Waits then throw.
  void interrupt() { is_interrupted_ = true; }

  // These poll the links meanwhile, which CUDA's own waits would not.
  void wait() const;
  void wait(cudaEvent_t event) const;

  // As Device::repeat, with a CUDA graph for each key.
  void repeat(int64_t key, const std::function<void()>& operations);
  // NCCL waits for the graphs that use a communicator before it lets go of it.
  void forget_graphs() { graphs_.clear(); }

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  void poll_until_done(const std::function<cudaError_t()>& query) const;
  Graph capture(const std::function<void()>& operations) const;

  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::vector<Link*> links_;
  std::atomic<bool> is_interrupted_ = false;
  std::map<int64_t, Graph> graphs_;  // null for a key that has run only once
};

}  // namespace shoal::cuda
