#include "weights/safetensors_writer.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "weights/checkpoint.h"
#include "weights/safetensors.h"

namespace shoal {
namespace {

constexpr int64_t kCacheLineBytes = 64;

// The format allows no gaps, so tensors are aligned by writing those with the roundest sizes first.
int64_t roundness(const TensorEntry* entry) {
  const int64_t bytes = entry->byte_count() | kCacheLineBytes;
  return bytes & -bytes;
}

struct FileLayout {
  std::string header;
  std::map<std::string, Range> places;  // from the end of the header
};

FileLayout lay_out(std::span<const TensorGroup> groups, const std::map<std::string, std::string>& metadata) {
  std::vector<const TensorEntry*> entries;
  for (const TensorGroup& group : groups) {
    for (const TensorEntry& entry : group.entries) entries.push_back(&entry);
  }
  std::ranges::stable_sort(entries, std::greater(), roundness);

  FileLayout layout;
  Json header = {{"__metadata__", metadata}};
  Range place;
  for (const TensorEntry* entry : entries) {
    place = {place.end, place.end + entry->byte_count()};
    layout.places[entry->name] = place;
    header[entry->name] = {
        {"dtype", entry->dtype}, {"shape", entry->shape}, {"data_offsets", {place.begin, place.end}}};
  }
  layout.header = header.dump();
  layout.header.resize(round_up(kLengthBytes + std::ssize(layout.header), kCacheLineBytes) - kLengthBytes,
                       ' ');
  return layout;
}

}  // namespace

int64_t TensorEntry::byte_count() const { return element_count(shape) * element_size(dtype); }

TensorGroup TensorGroup::streamed(TensorEntry entry, Source source) {
  auto write = [name = entry.name, size = entry.byte_count(),
                source = std::move(source)](const TensorSink& sink) {
    constexpr int64_t kRunBytes = int64_t{8} << 20;
    std::vector<std::byte> buffer(std::min(kRunBytes, size));
    for (int64_t offset = 0; offset < size; offset += kRunBytes) {
      const auto run = std::span(buffer).first(std::min(kRunBytes, size - offset));
      source(offset, run);
      sink(name, offset, run);
    }
  };
  return {{std::move(entry)}, std::move(write)};
}

TensorGroup TensorGroup::from_bytes(TensorEntry entry, std::span<const std::byte> bytes) {
  auto write = [name = entry.name, copy = std::vector(bytes.begin(), bytes.end())](const TensorSink& sink) {
    sink(name, 0, copy);
  };
  return {{std::move(entry)}, std::move(write)};
}

int64_t byte_count(std::span<const TensorGroup> groups) {
  int64_t bytes = 0;
  for (const TensorGroup& group : groups) {
    for (const TensorEntry& entry : group.entries) bytes += entry.byte_count();
  }
  return bytes;
}

void write_safetensors(const Path& path, std::span<const TensorGroup> groups,
                       const std::map<std::string, std::string>& metadata, const WriteProgress& progress) {
  const FileLayout layout = lay_out(groups, metadata);
  const uint64_t length = layout.header.size();
  const int64_t data_start = kLengthBytes + std::ssize(layout.header);
  int64_t unwritten = byte_count(groups);

  File file = File::open_for_writing(path);
  file.truncate();
  file.allocate(data_start + unwritten);
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(layout.header);
  const TensorSink sink = [&](const std::string& name, int64_t offset, std::span<const std::byte> bytes) {
    const Range place = layout.places.at(name);
    expect(offset + std::ssize(bytes) <= place.size(), "bytes inside their tensor");
    file.write_at(data_start + place.begin + offset, bytes);
    unwritten -= std::ssize(bytes);
    progress(std::ssize(bytes));
  };
  for (const TensorGroup& group : groups) group.write(sink);
  expect(unwritten == 0, "every byte written once");
  file.sync();
  file.close();
}

namespace {

TensorGroup without_prefix(TensorGroup group, size_t length) {
  for (TensorEntry& entry : group.entries) entry.name.erase(0, length);
  group.write = [write = std::move(group.write), length](const TensorSink& sink) {
    write([&](const std::string& name, int64_t offset, std::span<const std::byte> bytes) {
      sink(name.substr(length), offset, bytes);
    });
  };
  return group;
}

void write_folder(const Path& folder, const std::vector<TensorGroup>& groups, int64_t max_shard_bytes,
                  const WriteProgress& progress) {
  const std::span all(groups);
  std::vector<std::span<const TensorGroup>> shards = {all.first(0)};
  int64_t shard_bytes = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    const int64_t bytes = byte_count(all.subspan(i, 1));
    if (shard_bytes > 0 && shard_bytes + bytes > max_shard_bytes) {
      shards.push_back(all.subspan(i, 0));
      shard_bytes = 0;
    }
    shard_bytes += bytes;
    shards.back() = {shards.back().data(), shards.back().size() + 1};
  }

  Json index = {{"metadata", {{"total_size", byte_count(all)}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shards.size() == 1
                                 ? std::string(kSingleWeightsFile)
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    for (const TensorGroup& group : shards[i]) {
      for (const TensorEntry& entry : group.entries) index["weight_map"][entry.name] = name;
    }
    write_safetensors(folder / name, shards[i], {{"format", "pt"}}, progress);
  }
  if (shards.size() > 1) write_file(folder / kIndexFile, index.dump(2) + "\n");
}

}  // namespace

void write_shards(const Path& folder, const std::vector<TensorGroup>& groups, int64_t max_shard_bytes,
                  const WriteProgress& progress) {
  std::map<std::string, std::vector<TensorGroup>> by_companion;
  for (const TensorGroup& group : groups) {
    const std::string companion(companion_in(group.entries.front().name));
    by_companion[companion].push_back(companion.empty() ? group
                                                        : without_prefix(group, companion.size() + 1));
  }
  for (const auto& [companion, its_groups] : by_companion) {
    if (companion.starts_with('.')) fail("{}/: is no name for a tensor to start with", companion);
    std::filesystem::create_directories(folder / companion);
    write_folder(folder / companion, its_groups, max_shard_bytes, progress);
  }
}

}  // namespace shoal
