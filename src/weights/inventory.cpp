#include "weights/inventory.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "weights/bitsandbytes.h"
#include "weights/other_quantization.h"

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

// What is wrong with the stored tensor's header, if anything.
std::optional<std::string> header_problem(const StoredTensor& stored, const TensorSpec& tensor,
                                          bool is_quantized) {
  const TensorHeader& header = stored.header;
  if (is_quantized) {
    if (tensor.is_held_as_floats()) {
      return fmt::format("{} is 4-bit, but only matrices may be", stored.place());
    }
    const int64_t needed = ceil_div(element_count(tensor.shape), 2);
    if (header.bytes.size() == needed) return std::nullopt;
    return fmt::format("{} has {} bytes of 4-bit codes, but config.json implies {}, which needs {}",
                       stored.place(), header.bytes.size(), describe(tensor.shape), needed);
  }
  if (!header.float_dtype()) {
    return fmt::format("{} is {} and has no bitsandbytes 4-bit state; F32, F16 or BF16 is needed",
                       stored.place(), header.dtype);
  }
  return shape_problem(stored.place(), header.shape, tensor);
}

std::vector<std::string> stored_names(const TensorSpec& tensor, const Storage& storage) {
  std::vector<std::string> names;
  if (storage.quantization) names = SideTensorNames(tensor.name, *storage.quantization).all();
  names.insert(names.begin(), tensor.name);
  return names;
}

// Notes what is wrong in `inventory`. Nothing is, with a tensor that is never read.
Storage look_up(const Checkpoint& checkpoint, const TensorSpec& tensor, Inventory& inventory) {
  const bool is_used = tensor.site.kind != Site::unused;
  Storage storage = {configured_dtype(checkpoint.config_for(tensor.name)),
                     find_quantization(checkpoint, tensor)};
  for (const std::string& name : stored_names(tensor, storage)) {
    const auto file = checkpoint.tensor_files().find(name);
    if (file == checkpoint.tensor_files().end()) {
      if (is_used) inventory.missing.push_back(name);
    } else if (std::ranges::count(storage.files, file->second) == 0) {
      storage.files.push_back(file->second);
    }
  }
  std::optional<std::string> problem;
  if (const std::optional<StoredTensor> stored = checkpoint.find(tensor.name)) {
    storage.dtype = stored->header.float_dtype().value_or(storage.dtype);
    problem = header_problem(*stored, tensor, storage.quantization.has_value());
  } else if (const std::optional<Shape> listed = checkpoint.shape_of(tensor.name);
             listed && checkpoint.lists(tensor.name)) {
    problem =
        shape_problem(fmt::format("{}: {}", checkpoint.list_file().string(), tensor.name), *listed, tensor);
  }
  if (problem && is_used) inventory.misshapen.push_back(*std::move(problem));
  return storage;
}

Inventory take_split_inventory(const Checkpoint& checkpoint, const SplitManifest& split,
                               const TensorTable& table, std::optional<QuantType> quantize) {
  Inventory inventory;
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

Storage configured_storage(const Checkpoint& checkpoint, const TensorSpec& tensor) {
  const JsonObject& config = checkpoint.config_for(tensor.name);
  return {configured_dtype(config), configured_quantization(config, tensor)};
}

Inventory take_inventory(const Checkpoint& checkpoint, const TensorTable& table,
                         std::optional<QuantType> quantize) {
  refuse_other_quantization(checkpoint);
  if (const auto& split = checkpoint.split()) {
    return take_split_inventory(checkpoint, *split, table, quantize);
  }

  Inventory inventory;
  std::set<std::string> expected;
  for (const TensorSpec& tensor : table) {
    Storage storage = checkpoint.has_list_for(tensor.name) ? look_up(checkpoint, tensor, inventory)
                                                           : configured_storage(checkpoint, tensor);
    for (const std::string& name : stored_names(tensor, storage)) expected.insert(name);
    apply_quantize_flag(tensor, quantize, storage);
    inventory.storage.push_back(std::move(storage));
  }
  for (const auto& [name, file] : checkpoint.tensor_files()) {
    if (!expected.contains(name)) inventory.unexpected.push_back(name);
  }
  return inventory;
}

std::vector<std::string> surprising_tensors(const Inventory& inventory) {
  // Buffers that are computed anyway, heads for speculation, and the vision encoder of a text-only
  // configuration.
  constexpr std::array kKnownParts = {"inv_freq", "position_ids", "mtp.", "visual."};
  std::vector<std::string> names;
  for (const std::string& name : inventory.unexpected) {
    const auto is_part = [&](const char* part) { return name.find(part) != std::string::npos; };
    if (std::ranges::none_of(kKnownParts, is_part)) names.push_back(name);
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
