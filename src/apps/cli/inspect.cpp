#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <map>
#include <set>

#include "apps/cli/commands.h"
#include "apps/cli/table.h"
#include "base/error.h"
#include "base/units.h"
#include "models/registry.h"
#include "weights/inventory.h"
#include "weights/other_formats.h"

namespace shoal::cli {
namespace {

struct FormatTotals {
  int64_t tensors = 0;
  int64_t parameters = 0;
};

std::string format_of(const Storage& storage) {
  if (!storage.quantization) return std::string(name_of(storage.dtype));
  const bool names_maker = storage.format != nullptr && !storage.quantization->has_codebook();
  return (names_maker ? fmt::format("{}: ", storage.format->name()) : "") + storage.quantization->describe();
}

// What headers cannot show, the small parts of a quantized matrix do.
void check_small_parts(const Checkpoint& checkpoint, const TensorTable& table, Inventory& inventory) {
  for (size_t id = 0; id < table.size(); ++id) {
    const Storage& storage = inventory.storage[id];
    const auto is_readable = [&](const StoredPart& part) { return checkpoint.find(part.name).has_value(); };
    if (storage.format == nullptr ||
        !std::ranges::all_of(stored_parts(checkpoint, table[id], storage), is_readable)) {
      continue;
    }
    try {
      storage.format->check_headers(checkpoint, table[id], storage.quantized());
      storage.format->open(checkpoint, table[id], storage.quantized(), /*threads=*/1);
    } catch (const InputError& error) {
      if (std::ranges::count(inventory.misshapen, error.what()) == 0) {
        inventory.misshapen.emplace_back(error.what());
      }
    }
  }
}

// In a line.
std::string describe_adapter(const Adapter& adapter) {
  std::set<int64_t> ranks;
  for (const auto& [id, parts] : adapter.factors()) {
    for (const StoredLora& lora : parts) ranks.insert(lora.rank());
  }
  return fmt::format("{}{}: LoRA of rank {} on {}{}", adapter.name().empty() ? "" : adapter.name() + "=",
                     adapter.folder().string(), fmt::join(ranks, ", "),
                     counted(std::ssize(adapter.factors()), "layer"),
                     adapter.has_whole_tensors() ? ", and whole tensors" : "");
}

std::string describe_list(const Path& file, bool as_json) {
  const TensorList list = read_tensor_list(file);
  const bool has_shapes =
      std::ranges::all_of(list, [](const auto& entry) { return entry.second.has_value(); });
  int64_t parameters = 0;
  for (const auto& [name, shape] : list) parameters += shape ? element_count(*shape) : 0;
  if (as_json) {
    return to_text({{"file", file.string()},
                    {"parameters", has_shapes ? OrderedJson(parameters) : nullptr},
                    {"tensors", list.size()}},
                   2) +
           "\n";
  }
  return format_table(
      {{"file", file.string()},
       {"parameters", has_shapes ? std::to_string(parameters) : "not listed"},
       {"tensors", std::to_string(list.size())},
       {"checked", "no; give its configuration's folder as --model, and the list as --tensor-list"}});
}

class Report {
 public:
  explicit Report(const DescribedModel& described)
      : checkpoint_(described.checkpoint),
        model_(described.model.get()),
        inventory_(take_inventory(checkpoint_, table())) {
    for (const Adapter& adapter : described.adapters.all()) adapters_.push_back(describe_adapter(adapter));
    check_small_parts(checkpoint_, table(), inventory_);
    if (const auto& split = checkpoint_.split()) check_rank_files(split->division);
    for (size_t id = 0; id < table().size(); ++id) {
      if (!companion_in(table()[id].name).empty()) continue;
      FormatTotals& totals = formats_[format_of(inventory_.storage[id])];
      ++totals.tensors;
      totals.parameters += element_count(table()[id].shape);
      parameters_ += element_count(table()[id].shape);
    }
  }

  // A tensor list without any weights is fine.
  void require_sound() const {
    if (checkpoint_.has_weight_files()) {
      checkpoint_.require_weights();
    } else if (!checkpoint_.split()) {
      refuse_other_weight_files(checkpoint_.folder());
    }
    require_complete(checkpoint_, inventory_);
  }

  std::string as_json() const {
    OrderedJson formats = OrderedJson::array();
    for (const auto& [format, totals] : formats_) {
      formats.push_back({{"format", format}, {"tensors", totals.tensors}, {"parameters", totals.parameters}});
    }
    OrderedJson shards = OrderedJson::array();
    for (const auto& [file, shard] : checkpoint_.shards()) {
      shards.push_back(shard.contents ? OrderedJson{{"file", file}, {"bytes", shard.contents->file().size()}}
                                      : OrderedJson{{"file", file}, {"problem", shard.problem}});
    }
    OrderedJson json = {{"folder", checkpoint_.folder().string()},
                        {"family", model_->description().family},
                        {"layers", model_->description().layer_count()},
                        {"parameters", parameters_},
                        {"tensors", tensor_count()},
                        {"formats", formats},
                        {"shards", shards},
                        {"missing", inventory_.missing},
                        {"unexpected", inventory_.unexpected},
                        {"misshapen", inventory_.misshapen}};
    if (!adapters_.empty()) json["adapters"] = adapters_;
    for (const auto& [name, folder] : model_->companions()) json["companions"][name] = folder.string();
    if (const auto& split = checkpoint_.split()) {
      json["pre_split"] = {
          {"tp", split->division.tp()}, {"pp", split->division.pp()}, {"present", rank_files_}};
    }
    return to_text(json, 2) + "\n";
  }

  std::string as_text() const {
    const ModelDescription& model = model_->description();
    Table rows = {{"folder", checkpoint_.folder().string()},
                  {"family", model.family},
                  {"shape", fmt::format("{}, width {}, vocabulary {}, context {}",
                                        counted(model.layer_count(), "layer"), model.hidden_size,
                                        model.vocabulary_size, model.max_positions)},
                  {"parameters", fmt::format("{}", parameters_)},
                  {"tensors", tensor_count() == 0 ? "no list: only the configuration is checked"
                                                  : std::to_string(tensor_count())}};
    std::vector<std::string> formats;
    formats.reserve(formats_.size());
    for (const auto& [format, totals] : formats_) {
      formats.push_back(fmt::format("{}: {} parameters in {}", format, totals.parameters,
                                    counted(totals.tensors, "tensor")));
    }
    add_list(rows, "formats", formats);
    if (!adapters_.empty()) add_list(rows, "adapters", adapters_);
    for (const auto& [name, folder] : model_->companions()) rows.push_back({name, folder.string()});
    if (const auto& split = checkpoint_.split()) {
      rows.push_back(
          {"pre-split", fmt::format("--tp {} --pp {}", split->division.tp(), split->division.pp())});
    }
    add_list(rows, "shards", checkpoint_.split() ? rank_files_ : shard_lines());
    add_list(rows, "missing", inventory_.missing);
    add_list(rows, "unexpected", inventory_.unexpected);
    add_list(rows, "misshapen", inventory_.misshapen);
    return format_table(rows);
  }

 private:
  const TensorTable& table() const { return model_->description().tensors; }

  // Like the other totals, without a companion's.
  int64_t tensor_count() const {
    const auto is_own = [](const auto& entry) { return companion_in(entry.first).empty(); };
    const auto& split = checkpoint_.split();
    return split ? std::ranges::count_if(split->storage, is_own)
                 : std::ranges::count_if(checkpoint_.tensor_files(), is_own);
  }

  // A node may hold only some.
  void check_rank_files(const Division& division) {
    for (int place = 0; place < division.ranks(); ++place) {
      if (!path_exists(checkpoint_.folder() / division.file_of(place))) continue;
      rank_files_.push_back(division.file_of(place));
      try {
        open_slices(checkpoint_,
                    {table(), inventory_.storage, division.stage_of(place), division.shard_of(place)}, place,
                    1);
      } catch (const InputError& error) {
        inventory_.misshapen.emplace_back(error.what());
      }
    }
  }

  std::vector<std::string> shard_lines() const {
    if (!checkpoint_.shards().empty() && !checkpoint_.has_weight_files()) {
      return {fmt::format("{} listed, none present: only the list is checked", checkpoint_.shards().size())};
    }
    std::vector<std::string> lines;
    for (const auto& [file, shard] : checkpoint_.shards()) {
      lines.push_back(shard.contents
                          ? fmt::format("{} ({})", file, format_bytes(shard.contents->file().size()))
                          : shard.problem);
    }
    return lines;
  }

  static void add_list(Table& rows, const std::string& label, const std::vector<std::string>& items) {
    constexpr size_t kMaxShown = 40;
    rows.push_back({label, items.empty() ? "none" : items.front()});
    for (size_t i = 1; i < std::min(items.size(), kMaxShown); ++i) rows.push_back({"", items[i]});
    if (items.size() > kMaxShown) {
      rows.push_back({"", fmt::format("and {} more; --json lists all", items.size() - kMaxShown)});
    }
  }

  const Checkpoint& checkpoint_;
  const Model* model_;
  Inventory inventory_;
  std::map<std::string, FormatTotals> formats_;
  int64_t parameters_ = 0;
  std::vector<std::string> adapters_;
  std::vector<std::string> rank_files_;  // those present, if it is pre-split
};

}  // namespace

int Inspect::run(Job& job) const {
  job.on_rank_zero([&] {
    EngineOptions options = engine;
    std::optional<Path> list = tensor_list;
    if (const Path file = engine.model;
        std::filesystem::is_regular_file(file) && file.extension() == ".json") {
      // Under another name, a list need not belong to the configuration beside it.
      const std::string name = file.filename();
      if (name != kIndexFile && std::ranges::count(folder_conventions().tensor_lists, name) == 0) {
        File::standard_output().write(describe_list(file, json));
        return;
      }
      options.model = std::filesystem::absolute(file).parent_path();
      list = file;
    }
    const DescribedModel described(options, list);
    const Report report(described);
    File::standard_output().write(json ? report.as_json() : report.as_text());
    report.require_sound();
  });
  return 0;
}

}  // namespace shoal::cli
