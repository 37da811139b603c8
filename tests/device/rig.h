#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "support/backends.h"
#include "support/random_data.h"

namespace shoal::testing {

// A device with helpers that move values to and from it, so that no test assumes host memory.
class Rig {
 public:
  Rig() = default;
  // Rows are spaced by `gap` NaNs, which show any reading past their ends.
  Rig(std::unique_ptr<Backend> backend, std::unique_ptr<Device> device, int64_t gap)
      : backend_(std::move(backend)), device_(std::move(device)), gap_(gap) {}
  // One thread of plain float32 loops.
  static Rig oracle();

  Device* operator->() const { return device_.get(); }
  // If it is one.
  GpuDevice& gpu() const { return static_cast<GpuDevice&>(*device_); }

  template <typename T>
  T* upload(const std::vector<T>& values) {
    const Memory& memory = held_.emplace_back(device_->allocate(std::ssize(values) * int64_t{sizeof(T)}));
    device_->upload(std::as_bytes(std::span(values)), memory.data());
    return memory.data<T>();
  }
  template <typename T>
  std::vector<T> download(const T* source, int64_t count) {
    std::vector<T> values(count);
    device_->download(source, std::as_writable_bytes(std::span(values)));
    return values;
  }

  Tensor upload(const Floats& floats, DType dtype = DType::f32);
  Tensor upload_activations(const Floats& floats) { return upload(floats, device_->activation_dtype()); }
  // Also fails the test if anything was written between the rows.
  Floats download(Tensor tensor);

  // What becomes of these values as the device's activations.
  Floats rounded(Floats floats) const;
  // The most that this changes a value of up to `magnitude`.
  double rounding_error(double magnitude) const;

 private:
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Device> device_;
  int64_t gap_ = 0;
  std::vector<Memory> held_;
};

struct DeviceCase {
  std::string name;
  Precision precision = Precision::fast;
  std::function<Rig(bool is_reproducible)> make;
  bool may_be_absent = false;
};

std::ostream& operator<<(std::ostream& out, const DeviceCase& device);

// Runs on every device, instruction set and precision that this machine has.
class OnEveryDevice : public ::testing::TestWithParam<DeviceCase> {
 protected:
  void SetUp() override;
  bool is_exact() const { return GetParam().precision == Precision::f32; }
  virtual bool is_reproducible() const { return false; }

  Rig rig;
};

class Reproducibly : public OnEveryDevice {
 protected:
  bool is_reproducible() const override { return true; }
};

// On GPUs and their emulation, in the precision that has variants.
class OnFastGpus : public OnEveryDevice {};

// NaN if either holds one.
double largest_difference(const Floats& a, const Floats& b);

}  // namespace shoal::testing
