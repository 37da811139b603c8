#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/file.h"
#include "base/range.h"

namespace shoal {

// Shared ownership of bytes on the host or on a device.
class Memory {
 public:
  Memory() = default;
  Memory(std::shared_ptr<std::byte> data, int64_t size) : data_(std::move(data)), size_(size) {}

  // Zeroed host memory, aligned for any vector. A page costs nothing until it is touched.
  static Memory reserve(int64_t size);
  // The same for memory that will all be used, which can therefore sit in huge pages.
  static Memory allocate(int64_t size);
  // Maps part of a file read-only, and reads it in.
  static Memory map(const File& file, Range bytes);
  // How many of those the process holds.
  static int64_t file_mapping_count();

  int64_t size() const { return size_; }
  std::span<std::byte> bytes() const { return {data_.get(), static_cast<size_t>(size_)}; }
  // It keeps all of this alive.
  Memory part(Range range) const { return {{data_, data_.get() + range.begin}, range.size()}; }
  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }

 private:
  std::shared_ptr<std::byte> data_;
  int64_t size_ = 0;
};

}  // namespace shoal
