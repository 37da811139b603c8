#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "cluster/collectives/communicator.h"
#include "device/device.h"

namespace shoal {

// The device memory for a step's activations, allocated once at the planned size and used as a stack.
class Workspace {
 public:
  static constexpr int64_t kAlignment = 256;

  Workspace(Device& device, int64_t bytes) : device_(device), memory_(device.allocate(bytes)) {}

  // One without a limit, for a device that only counts. Work on the host may then be skipped.
  static Workspace for_dry_run(Device& device);
  bool is_dry_run() const { return memory_.size() == kUnlimited; }

  // The most that frames have held at once, and their largest buffer.
  int64_t peak_bytes() const { return peak_; }
  int64_t widest_bytes() const { return widest_; }

  // Gives out uninitialised buffers, and takes them back at the end of its scope.
  class Frame {
   public:
    explicit Frame(Workspace& workspace) : workspace_(workspace), start_(workspace.used_) {}
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame() { workspace_.used_ = start_; }

    Tensor tensor(int64_t rows, int64_t cols, DType dtype);
    // A copy of the source's rows with these `count` numbers, which are on the device.
    Tensor gather(Tensor source, const int32_t* rows, int64_t count);
    Tensor floats(int64_t rows, int64_t cols) { return tensor(rows, cols, DType::f32); }
    Tensor activations(int64_t rows, int64_t cols) {
      return tensor(rows, cols, workspace_.device_.activation_dtype());
    }

    // A copy of `values`, in rows of `cols`.
    Tensor floats(const std::vector<float>& values, int64_t cols) {
      return Tensor::of(const_cast<float*>(upload(values)), std::ssize(values) / cols, cols);
    }
    // Takes room for at least `capacity` values.
    template <typename T>
    const T* upload(const std::vector<T>& values, int64_t capacity = 0) {
      void* copy = take(std::max(std::ssize(values), capacity) * int64_t{sizeof(T)});
      workspace_.device_.upload(std::as_bytes(std::span(values)), copy);
      return static_cast<const T*>(copy);
    }

   private:
    void* take(int64_t bytes);

    Workspace& workspace_;
    int64_t start_;
  };

 private:
  static constexpr int64_t kUnlimited = int64_t{1} << 62;

  Device& device_;
  Memory memory_;
  int64_t used_ = 0;
  int64_t peak_ = 0;
  int64_t widest_ = 0;
};

// What layers run on.
struct Runtime {
  // For what an all-reduce adds up in every layer. Exact sums are rounded only at their end.
  DType reduced_dtype() const {
    return tensor_group.size() > 1 && !device.is_reproducible() ? device.activation_dtype() : DType::f32;
  }

  // How many of an encoder's rows go through a layer together that takes each alone.
  int64_t encoder_pass_rows() const { return std::max<int64_t>(max_encoder_rows, 1024); }

  Device& device;
  Communicator& tensor_group;
  Workspace workspace;
  int64_t max_encoder_rows = 0;       // as in Limits
  RowAdapters adapters;               // of the rows that a layer is given
  ExpertLoad* expert_load = nullptr;  // on the device
};

// Gives the runtime other adapters until the end of its scope.
class WithAdapters {
 public:
  WithAdapters(Runtime& runtime, const RowAdapters& adapters)
      : runtime_(runtime), earlier_(std::exchange(runtime.adapters, adapters)) {}
  WithAdapters(const WithAdapters&) = delete;
  WithAdapters& operator=(const WithAdapters&) = delete;
  ~WithAdapters() { runtime_.adapters = earlier_; }

 private:
  Runtime& runtime_;
  RowAdapters earlier_;
};

}  // namespace shoal
