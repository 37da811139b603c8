#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::emulation {

struct Operation {
  // Goes as far as it can, and returns whether it has ended. It must open the GPU's memory to use it.
  std::function<bool()> advance;
  // Set for NCCL's operations, and counts the graphs that refer to their communicator.
  std::shared_ptr<const void> communicator;
  bool is_kernel = false;
};

struct Graph {
  std::vector<Operation> operations;
};

// Work runs as late as it may: only when the host waits for it, or the queue is full. Host code that reuses a
// buffer too early, or reads a result without waiting, thus always fails.
class Stream {
 public:
  Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // What freeing memory does.
  static void finish_all();
  static void forbid_in_capture(std::string_view what);

  void enqueue(Operation operation);
  void enqueue_work(std::function<void()> work);
  void enqueue_kernel(const std::string& name, std::function<void()> work);
  // A clock that only kernels move, and each by the same time, so that tuning always ends alike.
  int64_t microseconds() const { return microseconds_; }
  // After a kernel has crashed, every call fails.
  bool has_crashed() const { return has_crashed_; }
  bool is_capturing() const { return capture_ != nullptr; }
  int64_t enqueued() const { return finished_ + std::ssize(queue_); }
  // Returns whether the first `count` operations have ended.
  bool advance_to(int64_t count);

  void begin_capture();
  std::unique_ptr<Graph> end_capture();

 private:
  void wait_for(int64_t count);

  std::deque<std::function<bool()>> queue_;
  int64_t finished_ = 0;
  int64_t awaited_ = 0;
  int64_t microseconds_ = 0;
  bool has_crashed_ = false;
  std::unique_ptr<Graph> capture_;
};

}  // namespace shoal::emulation
