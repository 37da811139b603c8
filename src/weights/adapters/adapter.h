#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weights/adapters/adapter_config.h"
#include "weights/checkpoint.h"

namespace shoal {

// A matrix's outputs from `first_row` on gain scale * B (A x).
struct StoredLora {
  int64_t rank() const { return a.header.shape.front(); }

  StoredTensor a;
  StoredTensor b;
  float scale = 1;
  int64_t first_row = 0;
};

// Of one matrix. It has several if the adapter's modules are parts of it, and they then act as one LoRA.
using StoredLoras = std::vector<StoredLora>;
int64_t rank_of(const StoredLoras& parts);

// Rows that replace some of an embedding's.
struct TrainedTokens {
  std::vector<int32_t> ids;
  StoredTensor rows;
};

// A LoRA adapter's folder. Opening it reads no weights.
class Adapter {
 public:
  Adapter(std::string name, const Path& folder);

  // Empty for the one that requests take unless they name another.
  const std::string& name() const { return name_; }
  const Path& folder() const { return folder_; }
  const AdapterConfig& config() const { return config_; }
  const SafetensorsFile& file() const { return *file_; }
  // Such as modules_to_save, and embeddings with added tokens.
  bool has_whole_tensors() const { return !whole_.empty(); }

  // Puts those in the place of the base's. `table` is the base's own, which this may outdate.
  void replace_tensors(Checkpoint& base, const TensorTable& table);
  // Throws unless those are mere copies of the base's.
  void require_base_unchanged(const Checkpoint& base, const TensorTable& table) const;
  // Finds the tensor of the table that each of its other tensors belongs to, and throws if there is none.
  void bind(const Checkpoint& base, const TensorTable& table);

  // These two once it is bound.
  const std::map<TensorId, StoredLoras>& factors() const { return factors_; }
  const std::map<TensorId, TrainedTokens>& trained_tokens() const { return trained_tokens_; }

 private:
  // By the name of the base's tensor.
  using Tensors = std::map<std::string, StoredTensor>;

  void sort_in(const StoredTensor& stored);
  StoredLora checked_factors(const std::string& name, const TensorSpec& tensor) const;
  TrainedTokens checked_tokens(const std::string& name, const TensorSpec& tensor) const;

  std::string name_;
  Path folder_;
  AdapterConfig config_;
  std::shared_ptr<const SafetensorsFile> file_;
  Tensors a_;
  Tensors b_;
  Tensors token_rows_;
  Tensors whole_;
  bool has_untied_head_ = false;  // which its base ties to the embedding
  std::map<TensorId, StoredLoras> factors_;
  std::map<TensorId, TrainedTokens> trained_tokens_;
};

}  // namespace shoal
