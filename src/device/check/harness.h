#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "device/gpu_device.h"

namespace shoal::check {

// All about a tensor's rows that decides which kernel takes them.
struct Operand {
  static Operand of(const Tensor& tensor);
  static Operand floats(int64_t cols) { return {cols}; }

  std::string describe() const;
  // Of a value, as a part of its own size plus that of its row's values.
  double tolerance() const { return dtype == DType::f32 ? 1e-4 : 0x1p-7; }

  int64_t cols = 0;
  DType dtype = DType::f32;
  bool is_aligned = true;
};

struct Readings {
  void add(double value, double tolerance = 0);

  std::vector<float> values;
  std::vector<float> tolerances;  // only where they are expected values
  bool has_overrun = false;
};

// Gives a probe its tensors and takes its results, on the GPU or on the oracle. The same calls get the same
// random values on both. The oracle holds them in float32, and on the GPU their rows lie between NaNs.
class Harness {
 public:
  enum class Mode : uint8_t { eager, graph, timed };

  explicit Harness(GpuDevice& gpu) : device_(gpu), gpu_(&gpu) {}
  static Harness of_oracle(Device& oracle) { return {oracle, nullptr}; }

  void begin(Mode mode);
  Readings& readings() { return readings_; }
  // Of one call, after a timed run.
  double seconds() const { return seconds_; }

  Device* operator->() const { return &device_; }
  bool is_oracle() const { return gpu_ == nullptr; }

  // From -1 to 1, and exact in bfloat16.
  Tensor random(int64_t rows, const Operand& operand);
  const float* random_floats(int64_t count) { return random(1, Operand::floats(count)).row(0); }
  Tensor poisoned(int64_t rows, const Operand& operand);
  Tensor tensor_of(std::span<const float> values, const Operand& operand);
  Tensor tensor_of(int64_t rows, const Operand& operand,
                   const std::function<std::span<const float>(int64_t row)>& values_of);
  template <typename T>
  T* upload(const std::vector<T>& values) {
    return static_cast<T*>(upload_bytes(std::as_bytes(std::span(values))));
  }

  // The operations under test. Timing repeats them, and counts the turns.
  void run(const std::function<void(int turn)>& operations);

  // Of one of these tensors. Its rows and columns beyond the compared ones may hold anything.
  void read(const Tensor& tensor, double tolerance, int64_t compared_rows = INT64_MAX,
            int64_t compared_cols = INT64_MAX);
  template <typename T>
  std::vector<T> download(const T* source, int64_t count) const {
    std::vector<T> values(count);
    device_.download(source, std::as_writable_bytes(std::span(values)));
    return values;
  }

 private:
  Harness(Device& device, GpuDevice* gpu) : device_(device), gpu_(gpu) {}

  void* upload_bytes(std::span<const std::byte> bytes);

  Device& device_;
  GpuDevice* gpu_;
  Mode mode_ = Mode::eager;
  std::vector<Memory> buffers_;  // used again by the next probe, since allocating is slow
  size_t used_buffers_ = 0;
  std::vector<std::byte> staged_;  // likewise
  uint64_t random_tensors_ = 0;
  std::vector<float> random_pool_;
  Readings readings_;
  double seconds_ = 0;
};

// One case of an operation.
struct Probe {
  std::string name;
  std::function<void(Harness&)> run;
  std::function<Readings()> expected;  // if null, what `run` reads on the oracle
  FastPaths avoided;
};

}  // namespace shoal::check
