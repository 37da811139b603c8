#include "emulation/machine.h"

#include <cuda_runtime.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <sstream>
#include <vector>

#include "base/units.h"

namespace shoal::emulation {
namespace {

int selected = -1;

std::vector<std::string> split(const std::string& list) {
  std::istringstream text(list);
  std::vector<std::string> items;
  for (std::string item; std::getline(text, item, ',');) items.push_back(item);
  return items;
}

// The free memory of each GPU.
std::vector<std::string> all_gpus() {
  return split(setting("GPUS", "24GiB,24GiB,24GiB,24GiB,24GiB,24GiB,24GiB,24GiB"));
}

std::vector<int> visible_gpus() {
  std::vector<int> gpus(all_gpus().size());
  std::iota(gpus.begin(), gpus.end(), 0);
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  if (chosen == nullptr) return gpus;
  std::vector<int> visible;
  for (const std::string& item : split(chosen)) {
    const auto number = static_cast<int>(std::strtol(item.c_str(), nullptr, 10));
    if (number < 0 || number >= std::ssize(gpus)) break;
    visible.push_back(number);
  }
  return visible;
}

}  // namespace

void fault(std::string_view what) {
  fmt::print(stderr, "CUDA emulation: {}\n", what);
  std::abort();
}

std::string setting(std::string_view name, std::string_view fallback) {
  const char* value = std::getenv(fmt::format("SHOAL_EMULATED_{}", name).c_str());
  return std::string(value == nullptr ? fallback : value);
}

void trace(std::string_view event) {
  static const bool is_on = !setting("TRACE").empty();
  if (is_on) fmt::print(stderr, "emulated GPU {}: {}\n", selected, event);
}

void trace_detail(std::string_view event) {
  static const bool is_on = setting("TRACE") == "all";
  if (is_on) trace(event);
}

int compute_capability() { return std::stoi(setting("CAPABILITY", "90")); }

// Those of an H100 and of sm_86, which has the least.
int max_shared_bytes() { return (compute_capability() >= 90 ? 227 : 99) << 10; }

std::string host_name() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int current_gpu() {
  require(selected >= 0, "no GPU has been selected");
  return selected;
}

int64_t gpu_memory_bytes() { return parse_bytes(all_gpus().at(current_gpu())); }

}  // namespace shoal::emulation

using namespace shoal::emulation;

const char* cudaGetErrorString(cudaError_t error) {
  constexpr std::array kWords = {"no error", "invalid argument", "invalid launch", "no such GPU",
                                 "no GPU is visible"};
  return error < kWords.size() ? kWords.at(error) : "another error";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = std::stoi(setting("DRIVER", "13000"));
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(visible_gpus().size());
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const std::vector<int> gpus = visible_gpus();
  if (device < 0 || device >= std::ssize(gpus)) return cudaErrorInvalidDevice;
  // With so few multiprocessors, small problems take both the split and the unsplit paths.
  *properties = {.name = "emulated",
                 .major = compute_capability() / 10,
                 .minor = compute_capability() % 10,
                 .multiProcessorCount = 12,
                 .sharedMemPerBlockOptin = static_cast<size_t>(max_shared_bytes())};
  const std::array<uint64_t, 2> uuid = {std::hash<std::string>()(host_name()),
                                        static_cast<uint64_t>(gpus[device])};
  std::memcpy(properties->uuid, uuid.data(), sizeof(uuid));
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const std::vector<int> gpus = visible_gpus();
  if (device < 0 || device >= std::ssize(gpus)) return cudaErrorInvalidDevice;
  selected = gpus[device];
  return cudaSuccess;
}
