#include <nlohmann/json.hpp>

#include "checkpoint/bitsandbytes.h"
#include "checkpoint/bitsandbytes_writer.h"
#include "checkpoint/hub.h"
#include "checkpoint/inventory.h"
#include "checkpoint/synthetic.h"
#include "cli/commands.h"
#include "cli/pending_folder.h"
#include "cli/synthetic_tokenizer.h"
#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "models/model.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

JsonObject adjusted_config(const Synth& command, const Path& file) {
  const JsonObject original = JsonObject::load(file);
  const std::unique_ptr<Model> model = describe_model({original, file.parent_path()});
  Json config = original.json();
  if (command.layers) {
    if (*command.layers > model->description().layer_count()) {
      fail("--layers {}: {} has only {}", *command.layers, file.string(), model->description().layer_count());
    }
    config["num_hidden_layers"] = *command.layers;
    if (original.has("layer_types")) {
      std::vector<std::string> types = original.list<std::string>("layer_types");
      types.resize(*command.layers);
      config["layer_types"] = types;
    }
  }
  JsonObject adjusted = JsonObject::parse(config.dump(), file);
  if (!command.quantize) return adjusted;
  return with_quantization(adjusted, model->description().tensors, {*command.quantize, /*nested=*/true});
}

void copy_companions(const Path& from, const Path& to) {
  for (const char* name : {"generation_config.json", "preprocessor_config.json", "tokenizer.json",
                           "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"}) {
    if (path_exists(from / name)) write_file(to / name, read_file(from / name));
  }
}

void synthesize(Job& job, const Synth& command) {
  const int64_t max_shard_bytes =
      blaming("--max-shard-size", [&] { return parse_bytes(command.max_shard_size); });
  const Path file = fs::is_regular_file(command.model) ? Path(command.model)
                                                       : resolve_model_folder(command.model) / "config.json";
  const JsonObject config = adjusted_config(command, file);
  require_supported_quantization(config);
  const std::unique_ptr<Model> model = describe_model({config, file.parent_path()});
  const TensorTable& table = model->description().tensors;
  const std::vector<TensorGroup> tensors =
      random_tensors(table, configured_storage(config, table, std::nullopt), command.seed);

  const int64_t bytes = byte_count(tensors);
  PendingFolder folder(job, command.output, bytes);
  log_info("writing {} of random {} weights to {}", format_bytes(bytes), model->description().family,
           command.output);
  write_file(folder.path() / "config.json", config.json().dump(2) + "\n");
  copy_companions(file.parent_path(), folder.path());
  if (!path_exists(folder.path() / "tokenizer.json")) write_synthetic_tokenizer(*model, folder.path());
  write_shards(folder.path(), tensors, max_shard_bytes, folder.progress());
  folder.publish();
}

}  // namespace

int Synth::run(Job& job) const {
  job.on_rank_zero([&] { synthesize(job, *this); });
  return 0;
}

}  // namespace shoal::cli
