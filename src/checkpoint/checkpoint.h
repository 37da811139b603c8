#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/safetensors.h"
#include "checkpoint/split_manifest.h"
#include "core/json.h"

namespace shoal {

inline constexpr std::string_view kSingleWeightsFile = "model.safetensors";
inline constexpr std::string_view kIndexFile = "model.safetensors.index.json";

// A model folder as downloaded. It may hold weights, only an index of their names, or only configuration.
// Opening it reads the headers of the shards and none of their data.
class Checkpoint {
 public:
  struct ShardFile {
    std::optional<SafetensorsFile> contents;
    std::string problem;  // why there are no contents, as a message for the user
  };

  // `model` is a folder or a Hub name.
  explicit Checkpoint(const std::string& model);

  const Path& folder() const { return folder_; }
  const JsonObject& config() const { return config_; }
  // Present if `shoal convert` has pre-split it. Then it lists neither shards nor tensors.
  const std::optional<SplitManifest>& split() const { return split_; }
  // By file name.
  const std::map<std::string, ShardFile>& shards() const { return shards_; }
  std::vector<std::string> shard_names() const;
  // Each tensor's name, with its shard's.
  const std::map<std::string, std::string>& tensor_files() const { return tensor_files_; }

  bool lists(const std::string& tensor) const { return tensor_files_.contains(tensor); }
  // Whether any shard is on disk, readable or not.
  bool has_weight_files() const;
  // Throws unless every shard can be read.
  void require_weights() const;

  // Absent if the tensor is not listed or its shard cannot be read.
  std::optional<StoredTensor> find(const std::string& tensor) const;
  StoredTensor at(const std::string& tensor) const;

 private:
  void read_index();
  void open_shard(const std::string& name);

  std::string name_;
  Path folder_;
  JsonObject config_;
  std::optional<SplitManifest> split_;
  std::map<std::string, ShardFile> shards_;
  std::map<std::string, std::string> tensor_files_;
};

}  // namespace shoal
