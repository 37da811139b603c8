#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <new>

#include "base/error.h"
#include "base/stall.h"

namespace shoal {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kSmallBytes = int64_t{64} << 10;  // not worth a mapping of their own

std::atomic<int64_t> file_mappings = 0;

// Page faults alone read a network file system at a few MiB/s, so the kernel is told to read far ahead.
void read_in(const File& file, int64_t offset, std::byte* mapping, int64_t length) {
  constexpr int64_t kRunBytes = int64_t{16} << 20;
  const ExpectProgress reading("reading", file.name());
  madvise(mapping, length, MADV_HUGEPAGE);  // also makes for large reads if the pages are ever evicted
  madvise(mapping, length, MADV_SEQUENTIAL);
  for (int64_t index = 0; index < ceil_div(length, kRunBytes); ++index) {
    const Range run = nth_run(index, kRunBytes, length);
    // Kernels before 5.14 answer EINVAL, and fault the pages in at their first use.
    if (madvise(mapping + run.begin, run.size(), MADV_POPULATE_READ) != 0 && errno != EINVAL) {
      fail("{}: cannot read at byte {}: {}", file.name(), offset + run.begin, system_error_text());
    }
  }
  madvise(mapping, length, MADV_NORMAL);
}

}  // namespace

Memory Memory::reserve(int64_t size) {
  if (size <= kSmallBytes) {
    void* start = std::aligned_alloc(kAlignment, round_up(size + 1, kAlignment));
    if (start == nullptr) throw std::bad_alloc();
    std::memset(start, 0, size);
    return {{static_cast<std::byte*>(start), std::free}, size};
  }
  void* start =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return {{static_cast<std::byte*>(start), [size](std::byte* own) { munmap(own, size); }}, size};
}

Memory Memory::allocate(int64_t size) {
  Memory memory = reserve(size);
  if (size > kSmallBytes) madvise(memory.data(), size, MADV_HUGEPAGE);
  return memory;
}

Memory Memory::map(const File& file, Range bytes) {
  const int64_t skipped = bytes.begin % sysconf(_SC_PAGESIZE);
  const int64_t offset = bytes.begin - skipped;
  const int64_t length = bytes.size() + skipped;
  void* start = mmap(nullptr, length, PROT_READ, MAP_SHARED, file.descriptor(), offset);
  if (start == MAP_FAILED) fail("{}: cannot map: {}", file.name(), system_error_text());
  ++file_mappings;
  const auto unmap = [start, length](std::byte* /*data*/) {
    munmap(start, length);
    --file_mappings;
  };
  Memory memory({static_cast<std::byte*>(start) + skipped, unmap}, bytes.size());
  read_in(file, offset, static_cast<std::byte*>(start), length);
  return memory;
}

int64_t Memory::file_mapping_count() { return file_mappings; }

}  // namespace shoal
