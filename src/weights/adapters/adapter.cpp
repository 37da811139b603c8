#include "weights/adapters/adapter.h"

#include <algorithm>

#include "base/error.h"

namespace shoal {
namespace {

constexpr const char* kHeadName = "lm_head.weight";

// Returns whether it was there.
bool remove_part(std::string& name, std::string_view part) {
  const size_t place = name.rfind(part);
  if (place != std::string::npos) name.erase(place, part.size());
  return place != std::string::npos;
}

// Finds the table's tensors by the names that an adapter has for them.
class Targets {
 public:
  Targets(const Checkpoint& base, const TensorTable& table) : base_(base), table_(table) {
    for (TensorId id = 0; id < std::ssize(table); ++id) {
      ids_[table[id].name] = id;
      for (const std::string& name : table[id].module_names) ids_[name] = id;
      if (table[id].site.kind == Site::input_and_output) tied_ = id;
    }
    for (TensorId id = 0; id < std::ssize(table); ++id) {
      unnested_ids_.emplace(without_nesting(table[id].name), id);
    }
    for (const auto& [name, file] : base.tensor_files()) {
      stored_modules_.insert(without_nesting(module_of(name)));
    }
  }

  // The embedding, if it is the head too.
  std::optional<TensorId> tied() const { return tied_; }
  bool is_tied_head(const std::string& name) const { return tied_ && without_nesting(name) == kHeadName; }

  // Absent for a part of the base that does not run.
  std::optional<TensorId> find(const std::string& name, const StoredTensor& blamed) const {
    if (is_tied_head(name)) return tied_;
    const std::string unnested = without_nesting(name);
    if (ids_.contains(name) || unnested_ids_.count(unnested) == 1) {
      const TensorId id = ids_.contains(name) ? ids_.at(name) : unnested_ids_.find(unnested)->second;
      return table_[id].site.kind == Site::unused ? std::nullopt : std::optional(id);
    }
    const std::string module = module_of(unnested);
    if (stored_modules_.contains(module) && !unnested_ids_.contains(module + ".weight")) return std::nullopt;
    fail("{} is for {}, which the base model in {} lacks; the adapter was made for another model",
         blamed.place(), name, base_.folder().string());
  }

 private:
  const Checkpoint& base_;
  const TensorTable& table_;
  std::map<std::string, TensorId> ids_;
  std::multimap<std::string, TensorId> unnested_ids_;
  std::set<std::string> stored_modules_;
  std::optional<TensorId> tied_;
};

// Of a tensor that has been found by this name.
Range rows_named(const std::string& name, const TensorSpec& tensor) {
  Range rows;
  for (size_t part = 0; tensor.module_names.size() > 1 && part < tensor.row_parts.size(); ++part) {
    rows = {rows.end, rows.end + tensor.row_parts[part].size};
    if (tensor.module_names[part] == name) return rows;
  }
  return {0, tensor.shape.front()};
}

bool have_equal_values(const StoredTensor& a, const StoredTensor& b) {
  constexpr int64_t kRunValues = 1 << 20;
  const auto values_of = [](const StoredTensor& stored, Range run) {
    StoredTensor part = stored;
    const int64_t size = element_size(stored.header.dtype);
    part.header = {stored.header.dtype,
                   {run.size()},
                   Range{run.begin * size, run.end * size}.shifted(stored.header.bytes.begin)};
    return part.read_floats();
  };
  if (a.header.shape != b.header.shape || !a.header.float_dtype() || !b.header.float_dtype()) return false;
  const int64_t count = element_count(a.header.shape);
  for (int64_t index = 0; index < ceil_div(count, kRunValues); ++index) {
    const Range run = nth_run(index, kRunValues, count);
    if (values_of(a, run) != values_of(b, run)) return false;
  }
  return true;
}

void require_shape(const StoredTensor& stored, const Shape& needed, const std::string& reason) {
  Shape shape = stored.header.shape;
  // A convolution's B has axes of length 1.
  while (shape.size() > needed.size() && shape.back() == 1) shape.pop_back();
  if (shape == needed && stored.header.float_dtype()) return;
  fail("{} is {} {}, but {} needs floats of {}", stored.place(), stored.header.dtype,
       describe(stored.header.shape), reason, describe(needed));
}

Path weights_of_adapter(const Path& folder) {
  Path file = folder / kAdapterWeightsFile;
  if (path_exists(file)) return file;
  if (path_exists(folder / "adapter_model.bin")) {
    fail(
        "{}: pickle weights are not supported, as loading them can run code; save the adapter again with "
        "peft's "
        "save_pretrained, which writes safetensors",
        (folder / "adapter_model.bin").string());
  }
  fail("{}: the adapter's weights are missing; download or copy them again", file.string());
}

}  // namespace

int64_t rank_of(const StoredLoras& parts) {
  int64_t rank = 0;
  for (const StoredLora& part : parts) rank += part.rank();
  return rank;
}

Adapter::Adapter(std::string name, const Path& folder)
    : name_(std::move(name)),
      folder_(folder),
      config_(folder),
      file_(std::make_shared<const SafetensorsFile>(weights_of_adapter(folder))) {
  if (file_->tensors().empty()) fail("{}: holds no tensor; save the adapter again", file_->file().name());
  for (const auto& [stored_name, header] : file_->tensors()) sort_in({stored_name, &file_->file(), header});
  for (const auto& [present, other, missing] : {std::tuple(&a_, &b_, "lora_B"), {&b_, &a_, "lora_A"}}) {
    for (const auto& [tensor, stored] : *present) {
      if (!other->contains(tensor)) fail("{} has no {} beside it", stored.place(), missing);
    }
  }
}

void Adapter::sort_in(const StoredTensor& stored) {
  constexpr std::string_view kPrefix = "base_model.model.";
  std::string name = stored.name.substr(stored.name.starts_with(kPrefix) ? kPrefix.size() : 0);
  if (name.find(".original_module.") != std::string::npos) return;
  // A state that was saved without peft's help keeps the adapter's name and the wrappers.
  for (const char* wrapping : {".default", ".modules_to_save", ".token_adapter", ".base_layer"}) {
    remove_part(name, wrapping);
  }
  if (name.ends_with(".lora_A.weight") && remove_part(name, ".lora_A")) {
    a_.emplace(name, stored);
  } else if (name.ends_with(".lora_B.weight") && remove_part(name, ".lora_B")) {
    b_.emplace(name, stored);
  } else if (remove_part(name, ".trainable_tokens_delta")) {
    token_rows_.emplace(name + ".weight", stored);
  } else if (name.find(".lora_") == std::string::npos) {
    whole_.emplace(name, stored);
  } else {
    const bool is_of_embedding = name.find(".lora_embedding_") != std::string::npos;
    fail(
        "{} belongs to {}, which is not supported; merge the adapter into its base with peft's "
        "merge_and_unload",
        stored.place(), is_of_embedding ? "LoRA on an embedding" : "DoRA or another variant of LoRA");
  }
}

void Adapter::replace_tensors(Checkpoint& base, const TensorTable& table) {
  if (base.split()) {
    fail("{} replaces a tensor of the base, but {} is pre-split; give the original",
         whole_.begin()->second.place(), base.folder().string());
  }
  const Targets targets(base, table);
  std::map<std::string, const StoredTensor*> replacements;
  for (const auto& [name, stored] : whole_) {
    const std::optional<TensorId> id = targets.find(name, stored);
    if (!id) continue;
    const TensorSpec& tensor = table[*id];
    replacements[targets.is_tied_head(name) ? kHeadName : tensor.name] = &stored;
    const Shape& shape = stored.header.shape;
    if (tensor.role == TensorRole::embedding && shape.size() == 2 && shape.front() != tensor.shape.front()) {
      base.resize_vocabulary(shape.front());
    }
  }
  if (!base.has_list_for(kHeadName)) return;
  if (const std::optional<TensorId> tied = targets.tied(); tied && table[*tied].name != kHeadName) {
    // peft trains a copy of the embedding, and the head keeps the original.
    if (replacements.contains(table[*tied].name) && !config_.settings().get("ensure_weight_tying", false)) {
      base.add_alias(kHeadName, table[*tied].name);
    }
    has_untied_head_ = true;
  }
  for (const auto& [tensor, stored] : replacements) {
    base.replace(tensor, folder_ / kAdapterWeightsFile, stored->name);
  }
}

void Adapter::require_base_unchanged(const Checkpoint& base, const TensorTable& table) const {
  const Targets targets(base, table);
  for (const Tensors* tensors : {&whole_, &token_rows_}) {
    for (const auto& [name, stored] : *tensors) {
      const std::optional<TensorId> id = targets.find(name, stored);
      if (!id) continue;
      const std::optional<StoredTensor> own = base.find(table[*id].name);
      if (own && have_equal_values(*own, stored)) continue;
      fail(
          "{} replaces weights of the base, as modules_to_save and added tokens do, so this adapter cannot "
          "share the "
          "base with others; give it alone, with --lora",
          stored.place());
    }
  }
}

StoredLora Adapter::checked_factors(const std::string& name, const TensorSpec& tensor) const {
  const std::string module = module_of(name);
  const Range rows = rows_named(name, tensor);
  const StoredLora lora = {a_.at(name), b_.at(name), config_.scale_of(module), rows.begin};
  if (tensor.is_held_as_floats()) {
    fail("{} adapts {}, which is no linear layer; that is not supported", lora.a.place(), module);
  }
  if (tensor.site.is_in_expert()) {
    fail(
        "{} adapts a routed expert, which is not supported; merge the adapter into its base with peft's "
        "merge_and_unload",
        lora.a.place());
  }
  const int64_t rank = config_.rank_of(module);
  const std::string reason = fmt::format("rank {} on the base's matrix of {}", rank, describe(tensor.shape));
  Shape of_a = tensor.shape;
  of_a.front() = rank;
  require_shape(lora.a, of_a, reason);
  require_shape(lora.b, {rows.size(), rank}, reason);
  if (rank == 0) fail("{} has the rank 0", lora.a.place());
  return lora;
}

TrainedTokens Adapter::checked_tokens(const std::string& name, const TensorSpec& tensor) const {
  TrainedTokens tokens = {config_.trained_tokens_of(module_of(name)), token_rows_.at(name)};
  require_shape(tokens.rows, {std::ssize(tokens.ids), tensor.columns.size}, "trainable_token_indices");
  for (const int32_t id : tokens.ids) {
    if (id < tensor.row_count()) continue;
    config_.settings().reject("trainable_token_indices", fmt::format("holds {}, but {} has only {} rows", id,
                                                                     tensor.name, tensor.row_count()));
  }
  return tokens;
}

void Adapter::bind(const Checkpoint& base, const TensorTable& table) {
  const Targets targets(base, table);
  for (const auto& [name, stored] : a_) {
    if (const auto id = targets.find(name, stored)) {
      factors_[*id].push_back(checked_factors(name, table[*id]));
    }
  }
  for (const auto& [name, stored] : token_rows_) {
    const std::optional<TensorId> id = targets.find(name, stored);
    if (!id) continue;
    const TrainedTokens tokens = checked_tokens(name, table[*id]);
    trained_tokens_.emplace(*id, tokens);
    const std::optional<TensorId> head = has_untied_head_ ? targets.find(kHeadName, stored) : std::nullopt;
    if (head) trained_tokens_.emplace(*head, tokens);
  }
}

}  // namespace shoal
