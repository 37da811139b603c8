#include "weights/inventory.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "weights/formats/module_names.h"
#include "weights/formats/registry.h"

namespace shoal {
namespace {

void apply_quantize_flag(const TensorSpec& tensor, std::optional<QuantType> quantize, Storage& storage) {
  if (quantize && tensor.role == TensorRole::decoder_matrix && !storage.quantization) {
    storage.quantization = {.type = *quantize};
    storage.is_quantized_at_load = true;
  }
}

std::optional<std::string> shape_problem(const std::string& place, const Shape& shape,
                                         const TensorSpec& tensor) {
  if (shape == tensor.shape) return std::nullopt;
  return fmt::format("{} has the shape {}, but config.json implies {}", place, describe(shape),
                     describe(tensor.shape));
}

// What is wrong with the headers of a tensor's parts, if anything.
std::optional<std::string> header_problem(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                          const Storage& storage) {
  const std::optional<StoredTensor> stored = checkpoint.find(tensor.name);
  if (storage.format != nullptr) {
    if (stored && tensor.is_held_as_floats()) {
      return fmt::format("{} is 4-bit, but only matrices may be", stored->place());
    }
    try {
      storage.format->check_headers(checkpoint, tensor, storage.quantized());
    } catch (const InputError& error) {
      return error.what();
    }
    return std::nullopt;
  }
  if (!stored) {
    const std::optional<Shape> listed = checkpoint.shape_of(tensor.name);
    if (!listed || !checkpoint.lists(tensor.name)) return std::nullopt;
    return shape_problem(fmt::format("{}: {}", checkpoint.list_file().string(), tensor.name), *listed,
                         tensor);
  }
  if (!stored->header.float_dtype()) {
    return fmt::format("{} is {} and has no scales or bitsandbytes 4-bit state; F32, F16 or BF16 is needed",
                       stored->place(), stored->header.dtype);
  }
  return shape_problem(stored->place(), stored->header.shape, tensor);
}

Storage storage_in(const Checkpoint& checkpoint, const TensorSpec& tensor,
                   const std::optional<Quantization>& quantization,
                   const std::shared_ptr<const WeightFormat>& format) {
  return {.dtype = configured_dtype(checkpoint.config_for(tensor.name)),
          .quantization = quantization,
          .format = quantization ? format : nullptr};
}

// Notes what is wrong in `inventory`. Nothing is, with a tensor that is never read.
Storage look_up(const Checkpoint& checkpoint, const TensorSpec& tensor, Inventory& inventory) {
  const bool is_used = tensor.site.kind != Site::unused;
  Storage storage =
      storage_in(checkpoint, tensor, inventory.format->find(checkpoint, tensor), inventory.format);
  for (const StoredPart& part : stored_parts(checkpoint, tensor, storage)) {
    const auto file = checkpoint.tensor_files().find(part.name);
    if (file == checkpoint.tensor_files().end()) {
      if (is_used) inventory.missing.push_back(part.name);
    } else if (std::ranges::count(storage.files, file->second) == 0) {
      storage.files.push_back(file->second);
    }
  }
  if (const std::optional<StoredTensor> stored = checkpoint.find(tensor.name)) {
    storage.dtype = stored->header.float_dtype().value_or(storage.dtype);
  }
  std::optional<std::string> problem = header_problem(checkpoint, tensor, storage);
  if (problem && is_used) inventory.misshapen.push_back(*std::move(problem));
  return storage;
}

// What quantizers store beside a matrix in vain: scales of activations and of the KV cache, which keep
// Shoal's precision, and zeros for a bias or zero points that it does not have.
bool is_left_by_quantizer(const std::string& name, const std::set<std::string>& quantized_modules) {
  static const std::set<std::string> scales = {
      "input_scale",  "input_scale_ub", "input_zero_point", "k_scale", "kv_scale",
      "output_scale", "prob_scale",     "q_scale",          "v_scale", "activation_scale"};
  const std::string last = name.substr(name.rfind('.') + 1);
  return scales.contains(last) ||
         ((last == "bias" || last == "weight_zero_point" || last == "weight_g_idx") &&
          quantized_modules.contains(module_of(name)));
}

void note_unexpected(const Checkpoint& checkpoint, const TensorTable& table, Inventory& inventory) {
  std::set<std::string> expected;
  std::set<std::string> modules;
  std::set<std::string> quantized_modules;
  for (size_t id = 0; id < table.size(); ++id) {
    const Storage& storage = inventory.storage[id];
    for (const StoredPart& part : stored_parts(checkpoint, table[id], storage)) expected.insert(part.name);
    modules.insert(module_of(table[id].name));
    if (storage.format != nullptr && !storage.quantized().has_codebook()) {
      quantized_modules.insert(module_of(table[id].name));
    }
  }
  for (const auto& [name, file] : checkpoint.tensor_files()) {
    if (expected.contains(name) || is_left_by_quantizer(name, quantized_modules)) continue;
    // A part of the model that does not run may be quantized like the rest.
    if (quantized_modules.empty() || modules.contains(module_of(name)) ||
        name.find(".lora_") != std::string::npos) {
      refuse_foreign_tensor(checkpoint, name);
    }
    inventory.unexpected.push_back(name);
  }
}

Inventory take_split_inventory(const Checkpoint& checkpoint, const SplitManifest& split,
                               const TensorTable& table, std::optional<QuantType> quantize) {
  Inventory inventory = {.format = weight_format_of(checkpoint)};
  for (const TensorSpec& tensor : table) {
    const auto entry = split.storage.find(tensor.name);
    if (entry == split.storage.end()) inventory.missing.push_back(tensor.name);
    Storage& storage =
        inventory.storage.emplace_back(entry == split.storage.end() ? Storage() : entry->second);
    apply_quantize_flag(tensor, quantize, storage);
    if (storage.is_quantized_at_load) {
      fail("{}: is pre-split, so --quantize comes too late; give it to `shoal convert`",
           checkpoint.folder().string());
    }
  }
  return inventory;
}

}  // namespace

DType configured_dtype(const JsonObject& config) {
  const auto name = config.get("dtype", config.get<std::string>("torch_dtype", "bfloat16"));
  if (name == "float32") return DType::f32;
  return name == "float16" ? DType::f16 : DType::bf16;
}

std::vector<StoredPart> stored_parts(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                     const Storage& storage) {
  if (storage.format == nullptr) return {{tensor.name, StoredPart::by_outputs}};
  return storage.format->parts(checkpoint, tensor, storage.quantized());
}

std::vector<Storage> configured_storage(const Checkpoint& checkpoint, const TensorTable& table) {
  const std::shared_ptr<const WeightFormat> format = weight_format_of(checkpoint);
  std::vector<Storage> storage;
  storage.reserve(table.size());
  for (const TensorSpec& tensor : table) {
    storage.push_back(storage_in(checkpoint, tensor, format->configured(checkpoint, tensor), format));
  }
  return storage;
}

Inventory take_inventory(const Checkpoint& checkpoint, const TensorTable& table,
                         std::optional<QuantType> quantize) {
  if (const auto& split = checkpoint.split()) {
    return take_split_inventory(checkpoint, *split, table, quantize);
  }
  Inventory inventory = {.format = weight_format_of(checkpoint)};
  for (const TensorSpec& tensor : table) {
    Storage storage = checkpoint.has_list_for(tensor.name)
                          ? look_up(checkpoint, tensor, inventory)
                          : storage_in(checkpoint, tensor, inventory.format->configured(checkpoint, tensor),
                                       inventory.format);
    apply_quantize_flag(tensor, quantize, storage);
    inventory.storage.push_back(std::move(storage));
  }
  note_unexpected(checkpoint, table, inventory);
  return inventory;
}

std::vector<std::string> surprising_tensors(const Inventory& inventory,
                                            std::vector<std::string> spare_parts) {
  // Buffers that are computed anyway, heads for speculation, and the vision encoder of a text-only
  // configuration.
  spare_parts.insert(spare_parts.end(), {"inv_freq", "position_ids", "mtp.", "visual.", "vision_tower."});
  std::vector<std::string> names;
  for (const std::string& name : inventory.unexpected) {
    const auto is_part = [&](const std::string& part) { return name.find(part) != std::string::npos; };
    if (std::ranges::none_of(spare_parts, is_part)) names.push_back(name);
  }
  return names;
}

void require_complete(const Checkpoint& checkpoint, const Inventory& inventory) {
  const size_t problems = inventory.missing.size() + inventory.misshapen.size();
  if (problems == 0) return;
  if (!inventory.missing.empty()) checkpoint.require_indexed(inventory.missing.front());
  const std::string first = inventory.missing.empty()
                                ? inventory.misshapen.front()
                                : fmt::format("{}: the tensor {}, which config.json implies, is missing",
                                              checkpoint.folder().string(), inventory.missing.front());
  if (problems == 1) throw InputError(first);
  fail("{} (`shoal inspect` lists this and {} more)", first, problems - 1);
}

}  // namespace shoal
