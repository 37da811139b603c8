#include "loader/window.h"

#include <algorithm>
#include <vector>

namespace shoal {
namespace {

void read_padded(const StoredTensor& tensor, int64_t offset, std::span<std::byte> bytes) {
  const Range stored = tensor.header.bytes;
  const int64_t present = std::clamp<int64_t>(stored.size() - offset, 0, std::ssize(bytes));
  tensor.file->read_at(stored.begin + offset, bytes.first(present));
  std::ranges::fill(bytes.subspan(present), std::byte{0});
}

}  // namespace

void copy_window(const StoredTensor& tensor, const Window& bytes, std::byte* destination) {
  if (bytes.stride == bytes.width) {
    read_padded(tensor, bytes.first, std::span(destination, bytes.rows * bytes.width));
    return;
  }
  // Reading over a small gap is cheaper than a call for every run.
  constexpr int64_t kMaxGapBytes = int64_t{64} << 10;
  constexpr int64_t kReadBytes = int64_t{4} << 20;
  const int64_t rows_per_read =
      bytes.stride - bytes.width > kMaxGapBytes ? 1 : ceil_div(kReadBytes, bytes.stride);
  std::vector<std::byte> buffer;
  for (int64_t index = 0; index < ceil_div(bytes.rows, rows_per_read); ++index) {
    const Window part = bytes.row_range(nth_run(index, rows_per_read, bytes.rows));
    buffer.resize(part.end() - part.first);
    read_padded(tensor, part.first, buffer);
    for (int64_t row = 0; row < part.rows; ++row) {
      destination = std::copy_n(buffer.begin() + (row * part.stride), part.width, destination);
    }
  }
}

Memory read_window(const StoredTensor& tensor, const Window& elements, int64_t element_bytes) {
  constexpr int64_t kLeastMappedBytes = int64_t{64} << 10;
  const Window bytes = elements.times(element_bytes);
  const Range in_file = Range{bytes.first, bytes.end()}.shifted(tensor.header.bytes.begin);
  if (bytes.stride == bytes.width && in_file.size() >= kLeastMappedBytes &&
      in_file.end <= tensor.header.bytes.end && in_file.begin % element_bytes == 0) {
    return Memory::map(*tensor.file, in_file);
  }
  Memory memory = Memory::allocate(bytes.rows * bytes.width);
  copy_window(tensor, bytes, memory.data());
  return memory;
}

}  // namespace shoal
