#include <nlohmann/json.hpp>

#include "apps/cli/commands.h"
#include "apps/cli/pending_folder.h"
#include "apps/cli/synthetic_tokenizer.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "models/registry.h"
#include "weights/formats/bitsandbytes_writer.h"
#include "weights/formats/registry.h"
#include "weights/hub.h"
#include "weights/inventory.h"
#include "weights/synthetic.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

void copy_settings(const Family& family, const Path& from, const Path& to) {
  fs::create_directories(to);
  std::vector<std::string_view> names = family.settings_files();
  names.insert(names.end(),
               {"generation_config.json", "tokenizer.json", "tokenizer.model", "tokenizer_config.json",
                "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "chat_template.json"});
  for (const std::string_view name : names) {
    if (path_exists(from / name)) write_file(to / name, read_file(from / name));
  }
}

JsonObject adjusted_config(const Synth& command, JsonObject config, const Model& model, const Path& folder) {
  const ModelDescription& description = model.description();
  if (const std::optional<int64_t> count = command.layers) {
    if (*count > description.layer_count()) {
      fail("--layers {}: {} has only {}", *count, config.origin(), description.layer_count());
    }
    config = model.with_layers(config, *count, folder);
  }
  const std::optional<QuantType> type = command.engine.quantize;
  return type ? with_quantization(config, description.tensors, {*type, /*nested=*/true}) : config;
}

void write_settings(const Synth& command, const Path& folder) {
  const EngineOptions& options = command.engine;
  if (options.lora || !options.lora_modules.empty()) {
    fail("synth makes no adapters; leave --lora and --lora-modules out");
  }
  const bool is_file = fs::is_regular_file(options.model);
  const Path source = is_file ? fs::absolute(options.model).parent_path()
                              : resolve_model_folder(options.model, options.revision);
  const std::unique_ptr<Checkpoint> checkpoint =
      is_file ? nullptr
              : std::make_unique<Checkpoint>(source, CheckpointLookup{.conventions = folder_conventions()});
  const JsonObject config = is_file ? JsonObject::load(command.engine.model) : checkpoint->config();
  weight_format_of(config, source);  // for its refusals
  const std::unique_ptr<Model> model = describe_model({config, source, command.engine, checkpoint.get()});

  const Family& family = family_of(config);
  copy_settings(family, source, folder);
  for (const std::string_view name : kQuantizationFiles) {
    if (!options.quantize && path_exists(source / name)) write_file(folder / name, read_file(source / name));
  }
  for (const auto& [name, companion] : model->companions()) copy_settings(family, companion, folder / name);
  // JSON is YAML too.
  write_file(folder / family.config_file,
             adjusted_config(command, config, *model, folder).json().dump(2) + "\n");
  model->write_stand_in_files(folder);
  write_synthetic_text(model->stand_in_text(), folder / model->text_companion());
}

void synthesize(Job& job, const Synth& command) {
  const int64_t max_shard_bytes =
      blaming("--max-shard-size", [&] { return parse_bytes(command.max_shard_size); });
  PendingFolder folder(job, command.output);
  write_settings(command, folder.path());

  const DescribedModel described({.model = folder.path()});
  const ModelDescription& model = described.model->description();
  described.model->write_stand_in_files(folder.path());  // now with the layers that are left
  std::vector<TensorGroup> tensors =
      random_tensors(described.checkpoint, model.tensors,
                     configured_storage(described.checkpoint, model.tensors), command.seed);
  described.model->adjust_stand_in_weights(tensors);
  folder.expect_bytes(byte_count(tensors));
  log_info("writing {} of random {} weights to {}", format_bytes(byte_count(tensors)), model.family,
           command.output);
  write_shards(folder.path(), tensors, max_shard_bytes, folder.progress());
  folder.publish();
}

}  // namespace

int Synth::run(Job& job) const {
  job.on_rank_zero([&] { synthesize(job, *this); });
  return 0;
}

}  // namespace shoal::cli
