#include "weights/window.h"

#include <algorithm>

namespace shoal {
namespace {

void read_padded(const StoredTensor& tensor, int64_t offset, std::span<std::byte> bytes) {
  const Range stored = tensor.header.bytes;
  const int64_t present = std::clamp<int64_t>(stored.size() - offset, 0, std::ssize(bytes));
  tensor.read_at(offset, bytes.first(present));
  std::ranges::fill(bytes.subspan(present), std::byte{0});
}

}  // namespace

void copy_window(const StoredTensor& tensor, const Window& bytes, std::byte* destination) {
  if (bytes.stride == bytes.width) {
    read_padded(tensor, bytes.first, std::span(destination, bytes.rows * bytes.width));
    return;
  }
  // Passing over a small gap is cheaper than a call for every run, and a mapping spares copying the gaps.
  constexpr int64_t kMaxGapBytes = int64_t{64} << 10;
  constexpr int64_t kBatchBytes = int64_t{8} << 20;
  const bool reads_each_run = bytes.stride - bytes.width > kMaxGapBytes || tensor.copy.size() > 0;
  const int64_t batch_rows = ceil_div(kBatchBytes, bytes.stride);
  const Range stored = tensor.header.bytes;
  for (int64_t index = 0; index < ceil_div(bytes.rows, batch_rows); ++index) {
    const Window part = bytes.row_range(nth_run(index, batch_rows, bytes.rows));
    const Range present = {part.first, std::min(part.end(), stored.size())};
    const Memory mapped =
        reads_each_run ? Memory() : Memory::map(*tensor.file, present.shifted(stored.begin));
    for (int64_t row = 0; row < part.rows; ++row, destination += part.width) {
      const int64_t start = row * part.stride;
      if (start + part.width <= mapped.size()) {
        std::copy_n(mapped.data() + start, part.width, destination);
      } else {
        read_padded(tensor, part.first + start, std::span(destination, part.width));
      }
    }
  }
}

Memory read_window(const StoredTensor& tensor, const Window& elements, int64_t element_bytes) {
  constexpr int64_t kLeastMappedBytes = int64_t{64} << 10;
  const Window bytes = elements.times(element_bytes);
  const Range in_file = Range{bytes.first, bytes.end()}.shifted(tensor.header.bytes.begin);
  // Linux allows a process 65,530 by default, which a model's experts may exceed. Copies merge into few.
  constexpr int64_t kMaxMappings = 40'000;
  if (Memory::file_mapping_count() < kMaxMappings && tensor.copy.size() == 0 && bytes.stride == bytes.width &&
      in_file.size() >= kLeastMappedBytes && in_file.end <= tensor.header.bytes.end &&
      in_file.begin % element_bytes == 0) {
    return Memory::map(*tensor.file, in_file);
  }
  Memory memory = Memory::allocate(bytes.rows * bytes.width);
  copy_window(tensor, bytes, memory.data());
  return memory;
}

}  // namespace shoal
