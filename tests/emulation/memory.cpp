#include "emulation/memory.h"

#include <cuda_runtime.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "emulation/machine.h"
#include "emulation/stream.h"

namespace shoal::emulation {
namespace {

constexpr int64_t kPoisonFileBytes = int64_t{16} << 20;

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

// Private mappings of this file are poison that is copied on writing.
int poison_file() {
  static const int descriptor = [] {
    const int made = memfd_create("poison", MFD_CLOEXEC);
    const std::vector<std::byte> poison(kPoisonFileBytes, kPoison);
    require(write(made, poison.data(), poison.size()) == kPoisonFileBytes, "cannot make a file in memory");
    return made;
  }();
  return descriptor;
}

// It ends as near to the guard page as CUDA's alignment allows.
struct Allocation {
  static constexpr int64_t kAlignment = 256;

  explicit Allocation(int64_t bytes) : mapping(bytes), size(bytes) {}

  std::span<std::byte> with_slack() const { return mapping.bytes().last(round_up(size, kAlignment)); }
  // A driver gives large allocations pages of 2 MiB to themselves.
  int64_t cost() const { return round_up(size, size > int64_t{1} << 20 ? int64_t{2} << 20 : kAlignment); }

  GuardedMapping mapping;
  int64_t size;
};

class Heap {
 public:
  const Allocation& add(int64_t bytes) {
    auto made = std::make_unique<Allocation>(bytes);
    cost_ += made->cost();
    const std::byte* start = made->with_slack().data();
    return *(allocations_[start] = std::move(made));
  }

  void remove(const void* start) {
    const auto found = allocations_.find(static_cast<const std::byte*>(start));
    require(found != allocations_.end(), "freeing what was not allocated");
    const Allocation& allocation = *found->second;
    allocation.mapping.protect(PROT_READ | PROT_WRITE);
    const std::span slack = allocation.with_slack().subspan(allocation.size);
    require(std::ranges::count(slack, kPoison) == std::ssize(slack),
            "something wrote past the end of an allocation");
    cost_ -= allocation.cost();
    allocations_.erase(found);
  }

  bool holds(const void* start, size_t bytes) const {
    const auto* first = static_cast<const std::byte*>(start);
    auto after = allocations_.upper_bound(first);
    if (after == allocations_.begin()) return false;
    const auto& [begin, allocation] = *--after;
    return first + bytes <= begin + allocation->size;
  }

  void protect(int access) const {
    for (const auto& [start, allocation] : allocations_) allocation->mapping.protect(access);
  }
  int64_t cost() const { return cost_; }

 private:
  std::map<const std::byte*, std::unique_ptr<Allocation>> allocations_;
  int64_t cost_ = 0;
};

Heap gpu_heap;
Heap pinned_heap;
bool is_open = false;

}  // namespace

GuardedMapping::GuardedMapping(int64_t least_bytes) {
  const int64_t size = round_up(least_bytes, page_bytes());
  void* whole =
      mmap(nullptr, size + (2 * page_bytes()), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(whole != MAP_FAILED, "out of address space");
  bytes_ = std::span(static_cast<std::byte*>(whole) + page_bytes(), size);
  for (int64_t index = 0; index < ceil_div(size, kPoisonFileBytes); ++index) {
    const Range run = nth_run(index, kPoisonFileBytes, size);
    require(mmap(&bytes_[run.begin], run.size(), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, poison_file(), 0) != MAP_FAILED,
            "out of mappings");
  }
}

GuardedMapping::~GuardedMapping() {
  munmap(bytes_.data() - page_bytes(), bytes_.size() + (2 * page_bytes()));
}

void GuardedMapping::protect(int access) const {
  require(mprotect(bytes_.data(), bytes_.size(), access) == 0, "cannot protect memory");
}

bool is_on_gpu(const void* start, size_t bytes) { return gpu_heap.holds(start, bytes); }

void protect_gpu_memory(int access) { gpu_heap.protect(access); }

void open_gpu_memory() {
  if (!std::exchange(is_open, true)) protect_gpu_memory(PROT_READ | PROT_WRITE);
}

void close_gpu_memory() {
  if (std::exchange(is_open, false)) protect_gpu_memory(PROT_NONE);
}

}  // namespace shoal::emulation

using namespace shoal::emulation;

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = gpu_memory_bytes();
  *free = *total - gpu_heap.cost();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** start, size_t bytes) {
  Stream::forbid_in_capture("cudaMalloc");
  if (gpu_heap.cost() + static_cast<int64_t>(bytes) > gpu_memory_bytes()) return cudaErrorMemoryAllocation;
  trace("allocation");
  const Allocation& allocation = gpu_heap.add(static_cast<int64_t>(bytes));
  allocation.mapping.protect(PROT_NONE);
  *start = allocation.with_slack().data();
  return cudaSuccess;
}

cudaError_t cudaFree(void* start) {
  Stream::finish_all();
  gpu_heap.remove(start);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned /*flags*/) {
  *start = pinned_heap.add(static_cast<int64_t>(bytes)).with_slack().data();
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* start) {
  Stream::finish_all();
  pinned_heap.remove(start);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Heap& source = kind == cudaMemcpyHostToDevice ? pinned_heap : gpu_heap;
  const Heap& destination = kind == cudaMemcpyDeviceToHost ? pinned_heap : gpu_heap;
  require(source.holds(from, bytes) && destination.holds(to, bytes),
          "a copy leaves its allocations, or uses pageable memory");
  if (kind != cudaMemcpyDeviceToDevice) {
    Stream::forbid_in_capture("a copy from or to the host");
    trace_detail(
        fmt::format("{} of {} bytes", kind == cudaMemcpyHostToDevice ? "upload" : "download", bytes));
  }
  stream->enqueue_work([=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}
