#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "weights/tensor_table.h"

namespace shoal {

struct TensorEntry {
  std::string name;
  std::string dtype;
  Shape shape;

  int64_t byte_count() const;
};

// Takes bytes of the named tensor, from `offset` on.
using TensorSink =
    std::function<void(const std::string& name, int64_t offset, std::span<const std::byte> bytes)>;

// Tensors that go into one file and are made together, as they are written, so that they never have to fit in
// memory.
struct TensorGroup {
  // Fills `bytes` with the data from byte `offset` on. Offsets are multiples of 8.
  using Source = std::function<void(int64_t offset, std::span<std::byte> bytes)>;

  static TensorGroup streamed(TensorEntry entry, Source source);
  static TensorGroup from_bytes(TensorEntry entry, std::span<const std::byte> bytes);

  std::vector<TensorEntry> entries;
  std::function<void(const TensorSink&)> write;
};

int64_t byte_count(std::span<const TensorGroup> groups);

// Is told of every few megabytes written, and may throw to stop the writing.
using WriteProgress = std::function<void(int64_t bytes)>;

void write_safetensors(const Path& path, std::span<const TensorGroup> groups,
                       const std::map<std::string, std::string>& metadata, const WriteProgress& progress);

// Writes model.safetensors, or numbered shards and their index if the tensors exceed `max_shard_bytes`. A
// companion's tensors go to the subfolder of its name.
void write_shards(
    const Path& folder, const std::vector<TensorGroup>& groups, int64_t max_shard_bytes,
    const WriteProgress& progress = [](int64_t) {});

}  // namespace shoal
