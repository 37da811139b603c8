#include "checkpoint/safetensors_writer.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "checkpoint/checkpoint.h"
#include "checkpoint/safetensors.h"
#include "core/json.h"

namespace shoal {
namespace {

constexpr int64_t kCacheLineBytes = 64;

// The format allows no gaps, so tensors are aligned by writing those with the roundest sizes first.
int64_t roundness(const TensorToWrite& tensor) {
  const int64_t bytes = tensor.byte_count() | kCacheLineBytes;
  return bytes & -bytes;
}

std::string header_of(const std::vector<TensorToWrite>& tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const TensorToWrite& tensor : tensors) {
    const int64_t end = offset + tensor.byte_count();
    header[tensor.name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  constexpr int64_t kLengthBytes = sizeof(uint64_t);
  text.resize(round_up(kLengthBytes + std::ssize(text), kCacheLineBytes) - kLengthBytes, ' ');
  return text;
}

}  // namespace

TensorToWrite TensorToWrite::from_bytes(std::string name, std::string dtype, Shape shape,
                                        std::span<const std::byte> bytes) {
  return {std::move(name), std::move(dtype), std::move(shape),
          [copy = std::vector(bytes.begin(), bytes.end())](int64_t offset, std::span<std::byte> part) {
            std::copy_n(copy.begin() + offset, part.size(), part.begin());
          }};
}

int64_t TensorToWrite::byte_count() const { return element_count(shape) * element_size(dtype); }

void write_safetensors(const Path& path, std::vector<TensorToWrite> tensors) {
  std::ranges::sort(tensors, {}, [](const TensorToWrite& tensor) {
    return std::pair(-roundness(tensor), std::string_view(tensor.name));
  });
  const std::string header = header_of(tensors);
  const uint64_t length = header.size();

  File file = File::open_for_writing(path);
  file.truncate();
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(header);
  constexpr int64_t kRunBytes = int64_t{8} << 20;
  std::vector<std::byte> buffer(kRunBytes);
  for (const TensorToWrite& tensor : tensors) {
    for (int64_t offset = 0; offset < tensor.byte_count(); offset += kRunBytes) {
      const auto run = std::span(buffer).first(std::min(kRunBytes, tensor.byte_count() - offset));
      tensor.source(offset, run);
      file.write(run);
    }
  }
  file.close();
}

void write_shards(const Path& folder, std::vector<TensorToWrite> tensors, int64_t max_shard_bytes) {
  std::vector<std::vector<TensorToWrite>> shards(1);
  int64_t shard_bytes = 0;
  int64_t total_bytes = 0;
  for (TensorToWrite& tensor : tensors) {
    if (shard_bytes > 0 && shard_bytes + tensor.byte_count() > max_shard_bytes) {
      shards.emplace_back();
      shard_bytes = 0;
    }
    shard_bytes += tensor.byte_count();
    total_bytes += tensor.byte_count();
    shards.back().push_back(std::move(tensor));
  }
  if (shards.size() == 1) {
    write_safetensors(folder / kSingleWeightsFile, std::move(shards.front()));
    return;
  }
  Json index = {{"metadata", {{"total_size", total_bytes}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    for (const TensorToWrite& tensor : shards[i]) index["weight_map"][tensor.name] = name;
    write_safetensors(folder / name, std::move(shards[i]));
  }
  write_file(folder / kIndexFile, index.dump(2) + "\n");
}

}  // namespace shoal
