#include "device/rig.h"

#include <cctype>
#include <cmath>

#include "base/error.h"
#include "device/cpu/cpu_device.h"

namespace shoal::testing {
namespace {

// A GPU has kernels for rows that are aligned to 16 bytes, and others for those that are not.
constexpr int64_t kAlignedGap = 8;
constexpr int64_t kOddGap = 3;
constexpr std::array kPrecisions = {Precision::f32, Precision::fast};

std::string suffix_of(Precision precision) { return precision == Precision::f32 ? "_f32" : "_fast"; }

void add_cpus(std::vector<DeviceCase>& devices) {
  std::vector<cpu::Kernels> sets = cpu::all_vector_kernels();
  sets.push_back(cpu::plain_kernels());
  for (const cpu::Kernels& kernels : sets) {
    std::string name = name_of(BackendKind::cpu) + "_" + kernels.instruction_set;
    std::erase_if(name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
    for (const Precision precision : kPrecisions) {
      devices.push_back({name + suffix_of(precision), precision, [=](bool is_reproducible) {
                           return Rig(nullptr,
                                      make_cpu_device({precision, /*threads=*/2, is_reproducible}, kernels),
                                      kOddGap);
                         }});
    }
  }
}

void add_gpus(BackendKind kind, std::vector<DeviceCase>& devices) {
  constexpr int64_t kScratchBytes = 576 << 10;  // so little that products take several passes
  for (const Precision precision : kPrecisions) {
    for (const int64_t gap : {kAlignedGap, kOddGap}) {
      const auto make = [=](bool is_reproducible) {
        std::unique_ptr<Backend> backend = open_backend(kind);
        std::unique_ptr<Device> device = backend->make_device({.precision = precision,
                                                               .threads = 2,
                                                               .is_reproducible = is_reproducible,
                                                               .scratch_bytes = kScratchBytes});
        return Rig(std::move(backend), std::move(device), gap);
      };
      devices.push_back({name_of(kind) + suffix_of(precision) + (gap == kOddGap ? "_unaligned" : ""),
                         precision, make,
                         /*may_be_absent=*/kind == BackendKind::gpu});
    }
  }
}

std::vector<DeviceCase> all_devices() {
  std::vector<DeviceCase> devices;
  add_cpus(devices);
  add_gpus(BackendKind::emulated, devices);
  add_gpus(BackendKind::gpu, devices);
  return devices;
}

std::vector<DeviceCase> fast_gpus() {
  std::vector<DeviceCase> devices;
  add_gpus(BackendKind::emulated, devices);
  add_gpus(BackendKind::gpu, devices);
  std::erase_if(devices, [](const DeviceCase& device) { return !device.name.ends_with("_fast"); });
  return devices;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Devices, OnFastGpus, ::testing::ValuesIn(fast_gpus()),
                         ::testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Devices, OnEveryDevice, ::testing::ValuesIn(all_devices()),
                         ::testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Devices, Reproducibly, ::testing::ValuesIn(all_devices()),
                         ::testing::PrintToStringParamName());

std::ostream& operator<<(std::ostream& out, const DeviceCase& device) { return out << device.name; }

void OnEveryDevice::SetUp() try {
  rig = GetParam().make(is_reproducible());
} catch (const InputError& error) {
  if (!GetParam().may_be_absent) throw;
  GTEST_SKIP() << "no GPU: " << error.what();
}

Rig Rig::oracle() { return {nullptr, make_cpu_device({Precision::f32}, cpu::plain_kernels()), kOddGap}; }

Tensor Rig::upload(const Floats& floats, DType dtype) {
  const int64_t stride = floats.cols + gap_;
  std::vector<float> spaced(floats.rows * stride, NAN);
  for (int64_t row = 0; row < floats.rows; ++row) {
    std::copy_n(floats.values.begin() + (row * floats.cols), floats.cols, &spaced[row * stride]);
  }
  std::vector<std::byte> stored(spaced.size() * size_of(dtype));
  narrow(spaced, dtype, stored.data());
  return {upload(stored), floats.rows, floats.cols, stride, dtype};
}

Floats Rig::download(Tensor tensor) {
  std::vector<float> spaced(tensor.rows * tensor.stride);
  widen(
      tensor.dtype,
      download(static_cast<const std::byte*>(tensor.data), std::ssize(spaced) * size_of(tensor.dtype)).data(),
      spaced);
  Floats floats(tensor.rows, tensor.cols);
  for (int64_t row = 0; row < tensor.rows; ++row) {
    const auto start = spaced.begin() + (row * tensor.stride);
    std::copy_n(start, tensor.cols, floats.values.begin() + (row * floats.cols));
    EXPECT_TRUE(
        std::all_of(start + tensor.cols, start + tensor.stride, [](float gap) { return std::isnan(gap); }));
  }
  return floats;
}

Floats Rig::rounded(Floats floats) const {
  if (device_->activation_dtype() == DType::f32) return floats;
  for (float& value : floats.values) value = bf16_to_float(float_to_bf16(value));
  return floats;
}

double Rig::rounding_error(double magnitude) const {
  return device_->activation_dtype() == DType::f32 ? 0 : magnitude * 0x1p-8;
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
