#include <nlohmann/json.hpp>
#include <unistd.h>

#include "checkpoint/bitsandbytes.h"
#include "checkpoint/hub.h"
#include "checkpoint/inventory.h"
#include "checkpoint/quantize.h"
#include "checkpoint/synthetic.h"
#include "cli/commands.h"
#include "cli/synthetic_tokenizer.h"
#include "core/error.h"
#include "core/log.h"
#include "core/units.h"
#include "models/model.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

// A folder that appears under its name only when complete, and is removed if it never is.
class PendingFolder {
 public:
  explicit PendingFolder(const Path& name)
      : final_(fs::weakly_canonical(fs::absolute(name) / "").lexically_normal()) {
    if (!final_.has_filename()) final_ = final_.parent_path();
    if (fs::exists(final_) && !(fs::is_directory(final_) && fs::is_empty(final_))) {
      fail("{}: exists and is not an empty folder; choose another --output", name.string());
    }
    path_ = fmt::format("{}.partial-{}", final_.string(), getpid());
    fs::create_directories(path_);
  }
  PendingFolder(const PendingFolder&) = delete;
  PendingFolder& operator=(const PendingFolder&) = delete;
  ~PendingFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }
  void publish() const { fs::rename(path_, final_); }

 private:
  Path final_;
  Path path_;
};

// transformers quantizes every linear module that is not named here.
Json modules_left_alone(const TensorTable& table) {
  Json modules = Json::array();
  for (const TensorSpec& tensor : table) {
    if (tensor.role == TensorRole::matrix) modules.push_back(tensor.name.substr(0, tensor.name.rfind('.')));
    if (tensor.site.kind == Site::input_and_output) modules.push_back("lm_head");
  }
  return modules;
}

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
  if (command.quantize) {
    config["quantization_config"] = {
        {"quant_method", "bitsandbytes"},
        {"load_in_4bit", true},
        {"bnb_4bit_quant_type", name_of(*command.quantize)},
        {"bnb_4bit_use_double_quant", true},
        {"llm_int8_skip_modules", modules_left_alone(model->description().tensors)}};
  }
  return JsonObject::parse(config.dump(), file);
}

void copy_companions(const Path& from, const Path& to) {
  for (const char* name : {"generation_config.json", "preprocessor_config.json", "tokenizer.json",
                           "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"}) {
    if (path_exists(from / name)) write_file(to / name, read_file(from / name));
  }
}

void synthesize(const Synth& command) {
  const int64_t max_shard_bytes =
      blaming("--max-shard-size", [&] { return parse_bytes(command.max_shard_size); });
  const Path file = fs::is_regular_file(command.model) ? Path(command.model)
                                                       : resolve_model_folder(command.model) / "config.json";
  const JsonObject config = adjusted_config(command, file);
  require_supported_quantization(config);
  const std::unique_ptr<Model> model = describe_model({config, file.parent_path()});
  const TensorTable& table = model->description().tensors;
  std::vector<TensorToWrite> tensors =
      random_tensors(table, configured_storage(config, table, std::nullopt), command.seed);

  int64_t bytes = 0;
  for (const TensorToWrite& tensor : tensors) bytes += tensor.byte_count();
  const PendingFolder folder(command.output);
  if (const auto room = static_cast<int64_t>(fs::space(folder.path()).available); room < bytes) {
    fail("{}: the weights need {}, but the disk has {} free", command.output, format_bytes(bytes),
         format_bytes(room));
  }
  log_info("writing {} of random {} weights to {}", format_bytes(bytes), model->description().family,
           command.output);
  write_file(folder.path() / "config.json", config.json().dump(2) + "\n");
  copy_companions(file.parent_path(), folder.path());
  if (!path_exists(folder.path() / "tokenizer.json")) write_synthetic_tokenizer(*model, folder.path());
  write_shards(folder.path(), std::move(tensors), max_shard_bytes);
  folder.publish();
}

}  // namespace

int Synth::run(Job& job) const {
  job.on_rank_zero([&] { synthesize(*this); });
  return 0;
}

}  // namespace shoal::cli
