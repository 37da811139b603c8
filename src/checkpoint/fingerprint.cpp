#include "checkpoint/fingerprint.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/digest.h"

namespace shoal {
namespace {

std::string read_range(const File& file, Range bytes) {
  std::string text(std::min(bytes.end, file.size()) - bytes.begin, '\0');
  file.read_at(bytes.begin, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string sample(const File& file) {
  constexpr int64_t kPlaces = 32;
  constexpr int64_t kRunBytes = int64_t{16} << 10;
  std::string runs;
  for (int64_t index = 0; index < kPlaces; ++index) {
    const Range part = deal(file.size(), kPlaces, index);
    runs += read_range(file, {part.begin, std::min(part.begin + kRunBytes, part.end)});
  }
  return digest_of(runs);
}

}  // namespace

Fingerprint take_fingerprint(const Checkpoint& checkpoint, std::span<const std::string> sampled) {
  constexpr int64_t kPageBytes = 4096;
  Fingerprint parts;
  for (const std::string_view name :
       {std::string_view("config.json"), {"preprocessor_config.json"}, kSplitManifestFile}) {
    const Path path = checkpoint.folder() / name;
    parts[std::string(name)] = path_exists(path) ? digest_of_file(path) : "absent";
  }
  for (const auto& [name, shard] : checkpoint.shards()) {
    if (!shard.contents) continue;
    const File& file = shard.contents->file();
    parts[name] = digest_of(read_range(file, {0, shard.contents->data_start() + kPageBytes}));
    if (std::ranges::count(sampled, name) > 0) parts["the data of " + name] = sample(file);
  }
  return parts;
}

std::string digest_of(const Fingerprint& fingerprint) {
  std::string all;
  for (const auto& [name, digest] : fingerprint) all += fmt::format("{} {}\n", name, digest);
  return digest_of(all);
}

}  // namespace shoal
