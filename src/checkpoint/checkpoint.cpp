#include "checkpoint/checkpoint.h"

#include <algorithm>

#include "checkpoint/hub.h"
#include "core/error.h"

namespace shoal {
namespace {

JsonObject load_config(const Path& folder) {
  if (!path_exists(folder / "config.json")) {
    fail("{}: no config.json, so this is not a Hugging Face model folder", folder.string());
  }
  return JsonObject::load(folder / "config.json");
}

}  // namespace

Checkpoint::Checkpoint(const std::string& model)
    : name_(model), folder_(resolve_model_folder(model)), config_(load_config(folder_)) {
  if (path_exists(folder_ / kSplitManifestFile)) {
    split_ = SplitManifest::load(folder_ / kSplitManifestFile);
  } else if (path_exists(folder_ / kSingleWeightsFile)) {
    // As in transformers, a single file wins over an index that an earlier save left behind.
    const std::string file(kSingleWeightsFile);
    open_shard(file);
    if (const auto& contents = shards_.at(file).contents) {
      for (const auto& [tensor, header] : contents->tensors()) tensor_files_.emplace(tensor, file);
    }
  } else if (path_exists(folder_ / kIndexFile)) {
    read_index();
  }
}

void Checkpoint::read_index() {
  const auto weight_map = JsonObject::load(folder_ / kIndexFile).required<JsonObject>("weight_map");
  for (const std::string& tensor : weight_map.keys()) {
    const auto file = weight_map.required<std::string>(tensor);
    if (Path(file).is_absolute() || file.find("../") != std::string::npos) {
      weight_map.reject(tensor, fmt::format("names a file outside the folder: {}", file));
    }
    tensor_files_.emplace(tensor, file);
    if (!shards_.contains(file)) open_shard(file);
    ShardFile& shard = shards_.at(file);
    if (shard.contents && !shard.contents->tensors().contains(tensor)) {
      shard = {.problem = fmt::format("{}: lacks {}, which the index places there; download the model again",
                                      (folder_ / file).string(), tensor)};
    }
  }
}

void Checkpoint::open_shard(const std::string& name) {
  ShardFile& shard = shards_[name];
  const Path path = folder_ / name;
  if (!path_exists(path)) {
    shard.problem = fmt::format("{}: this shard is missing; download or copy it again", path.string());
    return;
  }
  try {
    shard.contents.emplace(path);
  } catch (const InputError& error) {
    shard.problem = error.what();
  }
}

std::vector<std::string> Checkpoint::shard_names() const {
  std::vector<std::string> names;
  names.reserve(shards_.size());
  for (const auto& [name, shard] : shards_) names.push_back(name);
  return names;
}

bool Checkpoint::has_weight_files() const {
  return std::ranges::any_of(shards_, [&](const auto& shard) { return path_exists(folder_ / shard.first); });
}

void Checkpoint::require_weights() const {
  if (shards_.empty()) {
    const std::string cure = folder_ == name_ ? "" : "; fetch them with: hf download " + name_;
    fail("{}: no weights: it holds neither {} nor {}{}", folder_.string(), kSingleWeightsFile, kIndexFile,
         cure);
  }
  for (const auto& [name, shard] : shards_) {
    if (!shard.contents) throw InputError(shard.problem);
  }
}

std::optional<StoredTensor> Checkpoint::find(const std::string& tensor) const {
  const auto file = tensor_files_.find(tensor);
  if (file == tensor_files_.end()) return std::nullopt;
  const std::optional<SafetensorsFile>& contents = shards_.at(file->second).contents;
  if (!contents) return std::nullopt;
  return StoredTensor{tensor, &contents->file(), contents->tensors().at(tensor)};
}

StoredTensor Checkpoint::at(const std::string& tensor) const {
  std::optional<StoredTensor> stored = find(tensor);
  if (!stored) fail("{}: the tensor {} is missing", folder_.string(), tensor);
  return *std::move(stored);
}

}  // namespace shoal
