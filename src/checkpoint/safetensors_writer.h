#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/tensor_table.h"

namespace shoal {

// A tensor whose bytes are made as they are written, so that it never has to fit in memory.
struct TensorToWrite {
  // Fills `bytes` with the data from byte `offset` on. Offsets are multiples of 8.
  using Source = std::function<void(int64_t offset, std::span<std::byte> bytes)>;

  std::string name;
  std::string dtype;
  Shape shape;
  Source source;

  static TensorToWrite from_bytes(std::string name, std::string dtype, Shape shape,
                                  std::span<const std::byte> bytes);
  int64_t byte_count() const;
};

void write_safetensors(const Path& path, std::vector<TensorToWrite> tensors);

// Writes model.safetensors, or numbered shards and their index if the tensors exceed `max_shard_bytes`.
void write_shards(const Path& folder, std::vector<TensorToWrite> tensors, int64_t max_shard_bytes);

}  // namespace shoal
