#include "device/rig.h"

#include <cctype>
#include <cmath>

#include "device/cpu/cpu_device.h"

namespace shoal::testing {
namespace {

constexpr int64_t kGap = 3;

std::vector<DeviceCase> all_devices() {
  std::vector<cpu::Kernels> sets = cpu::all_vector_kernels();
  sets.push_back(cpu::plain_kernels());
  std::vector<DeviceCase> devices;
  for (const cpu::Kernels& kernels : sets) {
    std::string name = kernels.instruction_set;
    std::erase_if(name, [](unsigned char c) { return std::isalnum(c) == 0; });
    for (const Precision precision : {Precision::f32, Precision::fast}) {
      devices.push_back({name + (precision == Precision::f32 ? "_f32" : "_fast"), precision,
                         [=] { return make_cpu_device(precision, /*threads=*/2, kernels); }});
    }
  }
  return devices;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Devices, OnEveryDevice, ::testing::ValuesIn(all_devices()),
                         ::testing::PrintToStringParamName());

std::ostream& operator<<(std::ostream& out, const DeviceCase& device) { return out << device.name; }

Rig Rig::oracle() { return Rig(make_cpu_device(Precision::f32, 1, cpu::plain_kernels())); }

Tensor Rig::upload(const Floats& floats) {
  const int64_t stride = floats.cols + kGap;
  std::vector<float> spaced(floats.rows * stride, NAN);
  for (int64_t row = 0; row < floats.rows; ++row) {
    std::copy_n(floats.values.begin() + (row * floats.cols), floats.cols, &spaced[row * stride]);
  }
  return {upload(spaced), floats.rows, floats.cols, stride};
}

Floats Rig::download(Tensor tensor) {
  const std::vector<float> spaced = download(tensor.row(0), tensor.rows * tensor.stride);
  Floats floats(tensor.rows, tensor.cols);
  for (int64_t row = 0; row < tensor.rows; ++row) {
    const auto start = spaced.begin() + (row * tensor.stride);
    std::copy_n(start, tensor.cols, floats.values.begin() + (row * floats.cols));
    EXPECT_TRUE(
        std::all_of(start + tensor.cols, start + tensor.stride, [](float gap) { return std::isnan(gap); }));
  }
  return floats;
}

double largest_difference(const Floats& a, const Floats& b) {
  double largest = a.values.size() == b.values.size() ? 0 : NAN;
  for (size_t i = 0; i < a.values.size() && !std::isnan(largest); ++i) {
    const double difference = std::abs(a.values[i] - b.values[i]);
    if (std::isnan(difference) || difference > largest) largest = difference;
  }
  return largest;
}

}  // namespace shoal::testing
