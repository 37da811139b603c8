#include <nlohmann/json.hpp>

#include "apps/cli/commands.h"
#include "apps/cli/pending_folder.h"
#include "apps/cli/synthetic_tokenizer.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "models/cogwam/cogwam.h"
#include "weights/bitsandbytes.h"
#include "weights/bitsandbytes_writer.h"
#include "weights/hub.h"
#include "weights/inventory.h"
#include "weights/other_formats.h"
#include "weights/synthetic.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

void write_json(const Path& file, const Json& json) { write_file(file, json.dump(2) + "\n"); }

void copy_settings(const Path& from, const Path& to) {
  fs::create_directories(to);
  for (const char* name :
       {"config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json",
        "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json",
        "added_tokens.json", "chat_template.jinja", "dataset_statistics.json"}) {
    if (path_exists(from / name)) write_file(to / name, read_file(from / name));
  }
}

Json with_layers(Json config, int64_t count) {
  Json& text = config.contains("text_config") ? config["text_config"] : config;
  text["num_hidden_layers"] = count;
  if (Json& types = text["layer_types"]; types.is_array()) {
    types.erase(types.begin() + count, types.end());
  } else {
    text.erase("layer_types");
  }
  return config;
}

// The new checkpoint's configuration. That of a policy's planner is changed where it lies, in `text_folder`.
JsonObject adjusted_config(const Synth& command, const JsonObject& original, const Model& model,
                           const Path& text_folder) {
  const ModelDescription& description = model.description();
  Json config = original.json();
  if (const std::optional<int64_t> count = command.layers) {
    if (*count > description.layer_count()) {
      fail("--layers {}: {} has only {}", *count, original.origin(), description.layer_count());
    }
    if (description.is_policy) {
      write_json(text_folder / "config.json", with_layers(load_config(text_folder).json(), *count));
      Json& blocks = config["framework"]["world_action_mot"]["num_layers"];
      blocks = std::min(blocks.get<int64_t>(), *count);
    } else {
      config = with_layers(config, *count);
    }
  }
  JsonObject adjusted = JsonObject::of(config, original.origin());
  if (!command.quantize) return adjusted;
  return with_quantization(adjusted, description.tensors, {*command.quantize, /*nested=*/true});
}

// Its list of shapes, which alone tells the size of its vocabulary, and statistics that scale nothing.
void write_policy_files(const CogWam& policy, const Path& folder) {
  Json shapes;
  for (const TensorSpec& tensor : policy.description().tensors) {
    if (companion_in(tensor.name).empty()) shapes[tensor.name] = Json::array({"bfloat16", tensor.shape});
  }
  write_json(folder / kShapeListFile, shapes);
  const auto unscaled = [](int64_t size) {
    return Json{{"mean", std::vector(size, 0)}, {"std", std::vector(size, 1)}};
  };
  if (path_exists(folder / "dataset_statistics.json")) return;
  write_json(folder / "dataset_statistics.json", {{"new_embodiment",
                                                   {{"state", unscaled(policy.config().state_size)},
                                                    {"action", unscaled(policy.config().action_size)}}}});
}

// Random weights write no update that parses. The head's last two rows, for keeping and updating, thus become
// zeros: a tie, on which the planner keeps its subtask.
void make_planner_keep(const TensorSpec& head, std::vector<TensorGroup>& tensors) {
  TensorGroup& group =
      *std::ranges::find(tensors, head.name, [](const TensorGroup& it) { return it.entries.front().name; });
  const int64_t first_zero = group.entries.front().byte_count() / head.row_count() * (head.row_count() - 2);
  group.write = [write = group.write, first_zero](const TensorSink& sink) {
    write([&](const std::string& name, int64_t offset, std::span<const std::byte> bytes) {
      const int64_t kept = std::clamp<int64_t>(first_zero - offset, 0, std::ssize(bytes));
      sink(name, offset, bytes.first(kept));
      sink(name, offset + kept, std::vector<std::byte>(bytes.size() - kept));
    });
  };
}

void write_settings(const Synth& command, const Path& folder) {
  const bool is_file = fs::is_regular_file(command.engine.model);
  const Path source =
      is_file ? fs::absolute(command.engine.model).parent_path() : resolve_model_folder(command.engine.model);
  const std::unique_ptr<Checkpoint> checkpoint = is_file ? nullptr : std::make_unique<Checkpoint>(source);
  const JsonObject config = is_file ? JsonObject::load(command.engine.model) : checkpoint->config();
  refuse_other_quantization(config);
  const std::unique_ptr<Model> model = describe_model({config, source, command.engine, checkpoint.get()});

  copy_settings(source, folder);
  for (const auto& [name, companion] : model->companions()) copy_settings(companion, folder / name);
  const Path text_folder = folder / model->text_companion();
  const auto* policy = dynamic_cast<const CogWam*>(model.get());
  // JSON is YAML too.
  write_json(folder / (policy != nullptr ? kPolicyConfigFile : "config.json"),
             adjusted_config(command, config, *model, text_folder).json());
  if (policy != nullptr) write_policy_files(*policy, folder);
  write_synthetic_text(model->stand_in_text(), text_folder);
}

void synthesize(Job& job, const Synth& command) {
  const int64_t max_shard_bytes =
      blaming("--max-shard-size", [&] { return parse_bytes(command.max_shard_size); });
  PendingFolder folder(job, command.output);
  write_settings(command, folder.path());

  const DescribedModel described({.model = folder.path()});
  const ModelDescription& model = described.model->description();
  if (const auto* policy = dynamic_cast<const CogWam*>(described.model.get())) {
    write_policy_files(*policy, folder.path());
  }
  std::vector<Storage> storage;
  storage.reserve(model.tensors.size());
  for (const TensorSpec& tensor : model.tensors) {
    storage.push_back(configured_storage(described.checkpoint, tensor));
  }
  std::vector<TensorGroup> tensors = random_tensors(model.tensors, storage, command.seed);
  if (model.is_policy) {
    make_planner_keep(model.tensors[described.model->decoder().head.weights.front()], tensors);
  }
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
