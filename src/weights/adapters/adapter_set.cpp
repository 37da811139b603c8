#include "weights/adapters/adapter_set.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/environment.h"
#include "base/error.h"
#include "device/lora.h"
#include "text/strings.h"
#include "weights/hub.h"

namespace shoal {
namespace {

bool holds_adapter(const Path& folder) {
  return path_exists(folder / kAdapterConfigFile) || path_exists(folder / kAdapterWeightsFile) ||
         path_exists(folder / "adapter_model.bin");
}

bool holds_base(const Path& folder) {
  return path_exists(folder / kSingleWeightsFile) || path_exists(folder / kIndexFile) ||
         path_exists(folder / kSplitManifestFile);
}

// NAME=PATH, or vLLM's JSON.
Adapter open_named(const std::string& entry) {
  const size_t equals = entry.find('=');
  std::string name = entry.substr(0, equals);
  std::string path = equals == std::string::npos ? "" : entry.substr(equals + 1);
  if (trimmed(entry).starts_with('{')) {
    const JsonObject object = JsonObject::parse(entry, "--lora-modules");
    name = object.required<std::string>("name");
    path = object.required<std::string>("path");
  }
  if (name.empty() || path.empty()) fail("--lora-modules takes NAME=PATH, not '{}'", entry);
  // A shell leaves a tilde alone in the middle of a word.
  if (const auto home = environment_path("HOME"); home && path.starts_with("~/")) {
    path = *home / path.substr(2);
  }
  return {name, blaming("--lora-modules " + name, [&] { return resolve_model_folder(path); })};
}

}  // namespace

AdapterSet::AdapterSet(const ModelName& given, const std::optional<std::string>& for_all,
                       const std::vector<std::string>& named)
    : base_(given) {
  const Path folder = resolve_model_folder(given.model, given.revision);
  if (holds_adapter(folder)) {
    const Adapter& own = adapters_.emplace_back("", folder);
    if (!holds_base(folder)) base_ = own.config().base();
  }
  if (for_all) {
    const Path other = blaming("--lora", [&] { return resolve_model_folder(*for_all); });
    if (adapters_.empty()) {
      adapters_.emplace_back("", other);
    } else if (!std::filesystem::equivalent(folder, other)) {
      fail(
          "{}: holds an adapter already, and --lora cannot add a second; give the base alone as --model, or "
          "name "
          "the other with --lora-modules",
          folder.string());
    }
  }
  for (const std::string& entry : named) {
    Adapter adapter = open_named(entry);
    if (has(adapter.name())) fail("--lora-modules gives the name {} twice", adapter.name());
    adapters_.push_back(std::move(adapter));
  }
}

bool AdapterSet::has(const std::string& name) const {
  return !name.empty() && std::ranges::count(adapters_, name, &Adapter::name) > 0;
}

int32_t AdapterSet::id_of(const std::optional<std::string>& name) const {
  if (!name || name->empty()) return usual() != nullptr ? 0 : kNoAdapter;
  std::vector<std::string> names;
  for (int32_t id = 0; id < std::ssize(adapters_); ++id) {
    if (adapters_[id].name() == *name) return id;
    if (!adapters_[id].name().empty()) names.push_back(adapters_[id].name());
  }
  throw BadKey("lora",
               fmt::format("lora is {}, but --lora-modules has loaded {}", as_json_string(*name),
                           names.empty() ? "no adapter" : fmt::format("only {}", fmt::join(names, ", "))));
}

bool AdapterSet::replace_tensors(Checkpoint& base, const TensorTable& table) {
  if (!is_single() || !adapters_.front().has_whole_tensors()) return false;
  adapters_.front().replace_tensors(base, table);
  return true;
}

void AdapterSet::bind(const Checkpoint& base, const TensorTable& table) {
  for (Adapter& adapter : adapters_) {
    if (!is_single()) adapter.require_base_unchanged(base, table);
    adapter.bind(base, table);
  }
}

void AdapterSet::add_to(std::vector<Storage>& storage, DType dtype) const {
  for (size_t index = 0; index < adapters_.size(); ++index) {
    for (const auto& [id, lora] : adapters_[index].factors()) {
      storage[id].lora_ranks.resize(adapters_.size());
      storage[id].lora_ranks[index] = rank_of(lora);
      storage[id].lora_dtype = dtype;
    }
    for (const auto& [id, tokens] : adapters_[index].trained_tokens()) {
      if (storage[id].quantization) {
        fail("{} replaces rows of a quantized matrix, which is not supported", tokens.rows.place());
      }
    }
  }
}

}  // namespace shoal
