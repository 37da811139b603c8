#pragma once

#include <cstdint>
#include <map>

#include "base/memory.h"
#include "device/cpu/kernels.h"
#include "device/device_options.h"

namespace shoal::cpu {

// Memory for an operation's own use. It grows to the largest request and stays, so steps stop allocating.
class ScratchMemory {
 public:
  template <typename T>
  T* at_least(int64_t count) {
    const int64_t bytes = count * int64_t{sizeof(T)};
    if (bytes > memory_.size()) memory_ = Memory::allocate(bytes);
    return memory_.data<T>();
  }

 private:
  Memory memory_;
};

// What the CPU's operations share.
struct Context : DeviceOptions {
  Kernels kernels;
  ScratchMemory padded_input;
  ScratchMemory packed_input;
  ScratchMemory lora_products;
  ScratchMemory expert_inputs;
  std::map<Codebook, ByteCodebook> byte_codebooks;  // finding one takes longer than loading an expert

  // Runs task(0) to task(count - 1) on the threads, unless `work`, in values touched, is too little to share.
  template <typename Task>
  void for_each(int64_t count, int64_t work, const Task& task) const {
    constexpr int64_t kLeastSharedWork = 16384;
    if (threads == 1 || count < 2 || work < kLeastSharedWork) {
      for (int64_t i = 0; i < count; ++i) task(i);
      return;
    }
    // Cores are seldom equally fast, so tasks are handed out as threads become free.
    const int64_t batch = ceil_div(count, int64_t{64} * threads);
#pragma omp parallel for num_threads(threads) schedule(dynamic, batch)
    for (int64_t i = 0; i < count; ++i) task(i);
  }
};

}  // namespace shoal::cpu
