#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device/device.h"
#include "support/random_data.h"

namespace shoal::testing {

// A device with helpers that move values to and from it, so that no test assumes host memory.
class Rig {
 public:
  explicit Rig(std::unique_ptr<Device> device) : device_(std::move(device)) {}
  // One thread of plain float32 loops.
  static Rig oracle();

  Device* operator->() const { return device_.get(); }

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

  // The rows are spaced by NaNs, which show any reading past their ends.
  Tensor upload(const Floats& floats);
  // Also fails the test if anything was written between the rows.
  Floats download(Tensor tensor);

 private:
  std::unique_ptr<Device> device_;
  std::vector<Memory> held_;
};

struct DeviceCase {
  std::string name;
  Precision precision = Precision::fast;
  std::function<std::unique_ptr<Device>()> make;
};

std::ostream& operator<<(std::ostream& out, const DeviceCase& device);

// Runs on every device, instruction set and precision that this machine has.
class OnEveryDevice : public ::testing::TestWithParam<DeviceCase> {
 protected:
  bool is_exact() const { return GetParam().precision == Precision::f32; }

  Rig rig{GetParam().make()};
};

// NaN if either holds one.
double largest_difference(const Floats& a, const Floats& b);

}  // namespace shoal::testing
