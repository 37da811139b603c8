#include "weights/fingerprint.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/digest.h"
#include "base/file_watch.h"

namespace shoal {
namespace {

std::string sample(const File& file) {
  constexpr int64_t kPlaces = 32;
  constexpr int64_t kRunBytes = int64_t{16} << 10;
  std::string runs;
  for (int64_t index = 0; index < kPlaces; ++index) {
    const Range part = deal(file.size(), kPlaces, index);
    runs += file.text_at(part.begin, std::min(kRunBytes, part.size()));
  }
  return digest_of(runs);
}

}  // namespace

Fingerprint take_fingerprint(const Checkpoint& checkpoint, std::span<const std::string> sampled) {
  constexpr int64_t kPageBytes = 4096;
  Fingerprint parts;
  for (const std::string& name : {std::string(kConfigFile),
                                  Path(checkpoint.config().origin()).filename().string(),
                                  {"preprocessor_config.json"},
                                  {"processor_config.json"},
                                  std::string(kSplitManifestFile)}) {
    const Path path = checkpoint.config_folder() / name;
    parts[name] = path_exists(path) ? digest_of_file(path) : "absent";
  }
  for (const auto& [name, shard] : checkpoint.shards()) {
    if (!shard.contents) continue;
    const File& file = shard.contents->file();
    parts[name] = digest_of(file.text_at(0, shard.contents->data_start() + kPageBytes));
    if (std::ranges::count(sampled, name) > 0) parts["the data of " + name] = sample(file);
  }
  return parts;
}

Fingerprint take_fingerprint(const AdapterSet& adapters) {
  Fingerprint parts;
  for (const Adapter& adapter : adapters.all()) {
    parts[adapter.name().empty() ? "the adapter" : "the adapter " + adapter.name()] =
        digest_of(digest_of_file(adapter.folder() / kAdapterConfigFile) +
                  digest_of_file(adapter.folder() / kAdapterWeightsFile));
  }
  return parts;
}

std::string digest_of_weights(const Checkpoint& checkpoint) {
  if (const std::optional<SplitManifest>& split = checkpoint.split()) {
    return split->original.value_or(split->id);
  }
  int64_t total_bytes = 0;
  for (const auto& [name, shard] : checkpoint.shards()) {
    total_bytes += shard.contents ? shard.contents->file().size() : 0;
  }
  constexpr int64_t kSmallBytes = int64_t{16} << 20;
  const int64_t run_bytes = total_bytes <= kSmallBytes ? kSmallBytes : 1024;

  Fingerprint parts;
  for (const auto& [name, shard] : checkpoint.shards()) {
    if (!shard.contents) continue;
    const File file = File::open(shard.contents->file().name());
    posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_RANDOM);
    for (const auto& [tensor, header] : shard.contents->tensors()) {
      // From the middle, since the first rows of an embedding may be unused.
      const int64_t length = std::min(header.bytes.size(), run_bytes);
      parts[tensor] =
          digest_of(file.text_at(header.bytes.begin + ((header.bytes.size() - length) / 2), length));
    }
  }
  return digest_of(parts);
}

std::string stamp_of_weights(const Checkpoint& checkpoint) {
  Fingerprint parts;
  for (const auto& [name, shard] : checkpoint.shards()) {
    if (shard.contents) parts[name] = FileStamp::of(shard.contents->file()).to_text();
  }
  if (const std::optional<SplitManifest>& split = checkpoint.split()) {
    for (int place = 0; place < split->division.ranks(); ++place) {
      const std::string name = split->division.file_of(place);
      parts[name] = FileStamp::of(checkpoint.folder() / name).value_or(FileStamp()).to_text();
    }
  }
  return digest_of(parts);
}

std::string digest_of(const Fingerprint& fingerprint) {
  std::string all;
  for (const auto& [name, digest] : fingerprint) all += fmt::format("{} {}\n", name, digest);
  return digest_of(all);
}

}  // namespace shoal
