#include "weights/checkpoint.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "weights/hub.h"
#include "weights/other_formats.h"
#include "weights/yaml.h"

namespace shoal {
namespace {

constexpr std::string_view kAdapterShards = "adapter/";  // in front of their names

std::string describe_missing(const Path& path) {
  std::error_code is_no_link;
  if (const Path target = std::filesystem::read_symlink(path, is_no_link); !is_no_link) {
    return fmt::format("{}: links to {}, which is missing; download it again, or copy the folder with cp -L",
                       path.string(), target.string());
  }
  return fmt::format("{}: this shard is missing; download or copy it again", path.string());
}

// Empty if there is none.
Path find_config(const Path& folder, const FolderConventions& conventions) {
  for (const std::string_view name : conventions.config_files) {
    if (path_exists(folder / name)) return folder / name;
  }
  return path_exists(folder / kConfigFile) ? folder / kConfigFile : Path();
}

}  // namespace

StoredTensor StackPart::cut_from(StoredTensor stack) const {
  Shape& shape = stack.header.shape;
  Range& bytes = stack.header.bytes;
  bytes = deal(bytes.size(), shape.front(), expert).shifted(bytes.begin);
  shape.erase(shape.begin());
  stack.arrangement.is_transposed = is_transposed;
  if (is_transposed) std::ranges::reverse(shape);
  // A lone scale serves all parts.
  if (count == 1 || shape.empty() || shape.front() == 1) return stack;
  shape.front() /= count;
  if (is_interleaved) {
    stack.arrangement = {is_transposed, count, /*first_row=*/index, /*row_step=*/count};
  } else if (is_transposed) {
    stack.arrangement = {is_transposed, count, /*first_row=*/index * shape.front()};
  } else {
    bytes = deal(bytes.size(), count, index).shifted(bytes.begin);
  }
  return stack;
}

JsonObject load_config(const Path& folder, const FolderConventions& conventions) {
  const Path file = find_config(folder, conventions);
  if (file.empty()) {
    if (std::filesystem::is_symlink(folder / kConfigFile)) {
      throw InputError(describe_missing(folder / kConfigFile));
    }
    refuse_other_weight_files(folder);
    fail("{}: no config.json, so this is not a Hugging Face model folder", folder.string());
  }
  return file.filename() == kConfigFile ? JsonObject::load(file) : load_yaml(file);
}

Checkpoint::Checkpoint(const std::string& model, const CheckpointLookup& lookup)
    : name_(model),
      folder_(resolve_model_folder(model, lookup.revision)),
      config_folder_(lookup.other_folder && find_config(folder_, lookup.conventions).empty()
                         ? resolve_model_folder(*lookup.other_folder)
                         : folder_),
      config_(load_config(config_folder_, lookup.conventions)) {
  if (path_exists(folder_ / kSplitManifestFile)) {
    split_ = SplitManifest::load(folder_ / kSplitManifestFile);
    for (const std::string_view list : lookup.conventions.tensor_lists) {
      if (path_exists(folder_ / list)) list_ = read_tensor_list(folder_ / list);
    }
  } else if (path_exists(folder_ / kSingleWeightsFile)) {
    // As in transformers, a single file wins over an index that an earlier save left behind.
    const std::string file(kSingleWeightsFile);
    open_shard(file);
    if (const auto& contents = shards_.at(file).contents) {
      for (const auto& [tensor, header] : contents->tensors()) tensor_files_.emplace(tensor, file);
    }
  } else if (path_exists(folder_ / kIndexFile)) {
    read_index();
  } else if (std::filesystem::is_symlink(folder_ / kSingleWeightsFile)) {
    open_shard(std::string(kSingleWeightsFile));  // for the message
  } else {
    // Only here, since beside weights they may be left over from another save.
    for (const std::string_view list : lookup.conventions.tensor_lists) {
      if (path_exists(folder_ / list)) use_list(folder_ / list);
    }
  }
  has_list_ = !tensor_files_.empty();
}

void Checkpoint::use_list(const Path& list) {
  const std::string file(kSingleWeightsFile);
  list_file_ = list;
  list_ = read_tensor_list(list);
  if (list_.empty()) fail("{}: lists no tensor", list.string());
  split_.reset();
  tensor_files_.clear();
  for (const auto& [tensor, shape] : list_) tensor_files_.emplace(tensor, file);
  shards_.clear();
  shards_[file].problem = describe_missing(folder_ / file);
  has_list_ = true;
}

void Checkpoint::apply_name_map(const Path& file) {
  const JsonObject names = JsonObject::load(file);
  for (const std::string& stored : names.keys()) {
    const auto usual = names.required<std::string>(stored);
    if (!lists(stored) || usual == stored) continue;
    if (!tensor_files_.emplace(usual, tensor_files_.at(stored)).second) {
      names.reject(stored, fmt::format("is given the name {}, which another tensor has", usual));
    }
    tensor_files_.erase(stored);
    stored_names_[usual] = stored;
  }
}

void Checkpoint::split_stack(const std::string& stack, const std::map<std::string, StackPart>& parts) {
  for (const auto& [name, part] : parts) {
    add_alias(name, stack);
    stack_parts_[name] = part;
  }
  tensor_files_.erase(stack);
}

void Checkpoint::attach(const std::string& name, const Path& folder) {
  Checkpoint other(folder);
  const std::string prefix = name + "/";
  companions_.emplace(name, Companion{other.config_, other.has_list_});
  if (other.shards_.empty()) other.open_shard(std::string(kSingleWeightsFile));
  for (auto& [file, shard] : other.shards_) shards_[prefix + file] = std::move(shard);
  for (const auto& [tensor, file] : other.tensor_files_) {
    tensor_files_[prefix + tensor] = prefix + file;
    stored_names_[prefix + tensor] = tensor;
  }
}

void Checkpoint::replace(const std::string& tensor, const Path& file, const std::string& stored_name) {
  const std::string shard = std::string(kAdapterShards) + file.filename().string();
  if (!shards_.contains(shard)) shards_[shard] = {.contents = SafetensorsFile(file), .exists = true};
  if (tensor.ends_with(".weight")) {
    // With whatever quantized it.
    const std::string module = tensor.substr(0, tensor.rfind('.') + 1);
    std::erase_if(tensor_files_, [&](const auto& entry) {
      return entry.first.starts_with(module) && entry.first != module + "bias";
    });
  }
  tensor_files_[tensor] = shard;
  stored_names_[tensor] = stored_name;
  replaced_.insert(tensor);
}

void Checkpoint::add_alias(const std::string& alias, const std::string& tensor) {
  tensor_files_[alias] = tensor_files_.at(tensor);
  stored_names_[alias] = stored_names_.contains(tensor) ? stored_names_.at(tensor) : tensor;
}

void Checkpoint::resize_vocabulary(int64_t size) {
  Json changed = config_.json();
  const char* key = text_config_key(config_);
  (config_.has(key) ? changed[key] : changed)["vocab_size"] = size;
  config_ = JsonObject::of(std::move(changed), config_.origin());
}

const Checkpoint::Companion* Checkpoint::companion_of(const std::string& tensor) const {
  const auto found = companions_.find(std::string(companion_in(tensor)));
  return found == companions_.end() ? nullptr : &found->second;
}

const JsonObject& Checkpoint::config_for(const std::string& tensor) const {
  const Companion* companion = companion_of(tensor);
  return companion != nullptr ? companion->config : config_;
}

bool Checkpoint::has_list_for(const std::string& tensor) const {
  const Companion* companion = companion_of(tensor);
  return companion != nullptr ? companion->has_list : has_list_;
}

std::optional<Shape> Checkpoint::shape_of(const std::string& tensor) const {
  if (const std::optional<StoredTensor> stored = find(tensor)) return stored->header.shape;
  if (split_ && split_->shapes.contains(tensor)) return split_->shapes.at(tensor);
  const auto listed = list_.find(tensor);
  return listed == list_.end() ? std::nullopt : listed->second;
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
      shard = {.problem = fmt::format("{}: lacks {}, which {} places there; download the model again",
                                      (folder_ / file).string(), tensor, kIndexFile),
               .exists = true};
    }
  }
}

void Checkpoint::open_shard(const std::string& name) {
  ShardFile& shard = shards_[name];
  const Path path = folder_ / name;
  shard.exists = path_exists(path);
  if (!shard.exists) {
    shard.problem = describe_missing(path);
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
  return std::ranges::any_of(shards_, [&](const auto& shard) {
    return shard.second.exists && companion_of(shard.first) == nullptr &&
           !shard.first.starts_with(kAdapterShards);
  });
}

void Checkpoint::require_weights() const {
  if (!has_weight_files()) refuse_other_weight_files(folder_);
  if (std::ranges::all_of(shards_, [&](const auto& shard) { return companion_of(shard.first) != nullptr; })) {
    const std::string fix = folder_ == name_ ? "" : "; fetch them with: hf download " + name_;
    fail("{}: no weights: it holds neither {} nor {}{}", folder_.string(), kSingleWeightsFile, kIndexFile,
         fix);
  }
  for (const auto& [name, shard] : shards_) {
    if (!shard.contents) throw InputError(shard.problem);
  }
}

void Checkpoint::require_indexed(const std::string& tensor) const {
  if (!path_exists(folder_ / kIndexFile)) return;
  for (const auto& [name, shard] : shards_) {
    if (shard.contents && shard.contents->tensors().contains(tensor) && !lists(tensor)) {
      fail("{}: lacks {}, which {} holds; download the model again", (folder_ / kIndexFile).string(), tensor,
           name);
    }
  }
}

std::optional<StoredTensor> Checkpoint::find(const std::string& tensor) const {
  const auto file = tensor_files_.find(tensor);
  if (file == tensor_files_.end()) return std::nullopt;
  const std::optional<SafetensorsFile>& contents = shards_.at(file->second).contents;
  if (!contents) return std::nullopt;
  const auto renamed = stored_names_.find(tensor);
  StoredTensor stored = {tensor, &contents->file(),
                         contents->tensors().at(renamed == stored_names_.end() ? tensor : renamed->second)};
  if (replaced_.contains(tensor)) return stored;
  if (const auto part = stack_parts_.find(tensor); part != stack_parts_.end()) {
    return part->second.cut_from(stored);
  }
  stored.arrangement.is_transposed = stored.header.shape.size() == 2 && transposed_.contains(tensor);
  if (stored.arrangement.is_transposed) std::ranges::reverse(stored.header.shape);
  return stored;
}

StoredTensor Checkpoint::at(const std::string& tensor) const {
  std::optional<StoredTensor> stored = find(tensor);
  if (!stored) fail("{}: the tensor {} is missing", folder_.string(), tensor);
  return *std::move(stored);
}

}  // namespace shoal
