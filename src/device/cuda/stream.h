#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "base/units.h"
#include "device/cuda/runtime.h"

namespace shoal::cuda {

// Counts seconds of waiting, but not a suspension of the whole job.
class WaitClock {
 public:
  // To be asked often.
  bool is_past(double patience_seconds);

 private:
  Stopwatch since_last_;
  double seconds_ = 0;
};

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

  // A transfer that never moves reports no error, so with links a wait throws after this long. 0 waits for
  // ever.
  void set_patience(double seconds, bool is_trial) {
    patience_seconds_ = seconds;
    is_trial_ = is_trial;
  }
  double patience_seconds() const { return patience_seconds_; }
  // Whether the links are still being tried, so that a failure is a fault of their set-up.
  bool is_trial() const { return is_trial_; }
  [[noreturn]] void give_up_waiting() const;

  // These poll the links meanwhile, which CUDA's own waits would not.
  void wait() const;
  void wait(cudaEvent_t event) const;

  // As Device::repeat, with a CUDA graph for each key.
  void repeat(int64_t key, const std::function<void()>& operations);
  // As GpuDevice::time_as_graph.
  double time_as_graph(const std::function<void()>& operations, int launches) const;
  // NCCL waits for the graphs that use a communicator before it lets go of it.
  void forget_graphs() { graphs_.clear(); }

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  void poll_until_done(const std::function<cudaError_t()>& query) const;
  Graph capture(const std::function<void()>& operations) const;

  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::vector<Link*> links_;
  std::atomic<bool> is_interrupted_ = false;
  double patience_seconds_ = 600;
  std::atomic<bool> is_trial_ = false;
  std::map<int64_t, Graph> graphs_;  // null for a key that has run only once
};

}  // namespace shoal::cuda
