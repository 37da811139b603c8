#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "weights/safetensors.h"
#include "weights/split_manifest.h"
#include "weights/tensor_list.h"

namespace shoal {

inline constexpr std::string_view kSingleWeightsFile = "model.safetensors";
inline constexpr std::string_view kIndexFile = "model.safetensors.index.json";
inline constexpr std::string_view kConfigFile = "config.json";

// Files that only some families' folders have.
struct FolderConventions {
  std::vector<std::string_view> config_files;  // in YAML, which take the place of config.json
  std::vector<std::string_view> tensor_lists;  // see read_tensor_list
};

// Throws if the folder has none.
JsonObject load_config(const Path& folder, const FolderConventions& conventions = {});

// Where a model with several parts keeps its decoder's settings. The configuration need not have the key.
inline const char* text_config_key(const JsonObject& config) {
  return config.has("llm_config") && !config.has("text_config") ? "llm_config" : "text_config";
}

struct CheckpointLookup {
  std::optional<std::string> revision;
  std::optional<std::string> other_folder;  // whose configuration serves if the model has none of its own
  FolderConventions conventions;
};

// One expert's part of a tensor whose first axis is the experts. Several parts share out an expert's rows
// equally.
struct StackPart {
  StoredTensor cut_from(StoredTensor stack) const;

  int64_t expert = 0;
  int64_t index = 0;
  int64_t count = 1;
  bool is_interleaved = false;  // they then take its rows in turn
  bool is_transposed = false;   // an expert's matrix is stored as [inputs, outputs]
};

// A model folder as downloaded. It may hold weights, only a list of their names, or only configuration.
// Opening it reads the headers of the shards and none of their data.
class Checkpoint {
 public:
  struct ShardFile {
    std::optional<SafetensorsFile> contents;
    std::string problem;  // why there are no contents, as a message for the user
    bool exists = false;
  };

  // `model` is a folder or a Hub name.
  explicit Checkpoint(const std::string& model, const CheckpointLookup& lookup = {});

  // Takes the tensors to be those of this list, whatever the folder holds.
  void use_list(const Path& list);
  // Renames tensors by a JSON file that maps their stored names to the usual ones.
  void apply_name_map(const Path& file);
  // For a matrix that is stored as [inputs, outputs].
  void mark_transposed(const std::string& tensor) { transposed_.insert(tensor); }
  // Lists the parts, by these names, in place of the stack.
  void split_stack(const std::string& stack, const std::map<std::string, StackPart>& parts);
  // Takes in the tensors and shards of another folder, with "<name>/" in front of their names.
  void attach(const std::string& name, const Path& folder);

  // These three are for an adapter that brings whole tensors. The first reads one from the adapter's file.
  void replace(const std::string& tensor, const Path& file, const std::string& stored_name);
  void add_alias(const std::string& alias, const std::string& tensor);
  void resize_vocabulary(int64_t size);

  const Path& folder() const { return folder_; }
  const Path& config_folder() const { return config_folder_; }
  const JsonObject& config() const { return config_; }
  // These two of the folder that should hold the tensor.
  const JsonObject& config_for(const std::string& tensor) const;
  bool has_list_for(const std::string& tensor) const;
  // Present if `shoal convert` has pre-split it. Then it lists neither shards nor tensors.
  const std::optional<SplitManifest>& split() const { return split_; }
  // By file name.
  const std::map<std::string, ShardFile>& shards() const { return shards_; }
  std::vector<std::string> shard_names() const;
  // Each tensor's name, with its shard's.
  const std::map<std::string, std::string>& tensor_files() const { return tensor_files_; }

  // By the name that it goes by, the stored name of each tensor where they differ.
  const std::map<std::string, std::string>& stored_names() const { return stored_names_; }
  bool lists(const std::string& tensor) const { return tensor_files_.contains(tensor); }
  // Empty unless a list stands in for the weights.
  const Path& list_file() const { return list_file_; }
  // From its header, or else from a list of shapes.
  std::optional<Shape> shape_of(const std::string& tensor) const;

  // Whether any shard is on disk, readable or not.
  bool has_weight_files() const;
  // Throws unless every shard can be read.
  void require_weights() const;
  // Throws if a shard holds a tensor that is not listed.
  void require_indexed(const std::string& tensor) const;

  // Absent if the tensor is not listed or its shard cannot be read.
  std::optional<StoredTensor> find(const std::string& tensor) const;
  StoredTensor at(const std::string& tensor) const;

 private:
  struct Companion {
    JsonObject config;
    bool has_list = false;
  };

  void read_index();
  const Companion* companion_of(const std::string& tensor) const;
  void open_shard(const std::string& name);

  std::string name_;
  Path folder_;
  Path config_folder_;
  JsonObject config_;
  std::optional<SplitManifest> split_;
  std::map<std::string, ShardFile> shards_;
  std::map<std::string, std::string> tensor_files_;
  bool has_list_ = false;
  std::map<std::string, std::string> stored_names_;  // where they differ
  std::set<std::string> transposed_;
  std::map<std::string, StackPart> stack_parts_;
  std::set<std::string> replaced_;
  Path list_file_;
  TensorList list_;
  std::map<std::string, Companion> companions_;
};

}  // namespace shoal
