#include <nlohmann/json.hpp>

#include <set>

#include "apps/cli/commands.h"
#include "apps/cli/pending_folder.h"
#include "base/digest.h"
#include "base/log.h"
#include "cluster/placement/footprint.h"
#include "cluster/placement/planner.h"
#include "engine/opened_model.h"
#include "models/interface/dry_run.h"
#include "weights/fingerprint.h"
#include "weights/formats/bitsandbytes_writer.h"
#include "weights/inventory.h"
#include "weights/loading/rank_file.h"
#include "weights/quantize.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

bool holds_weights(const Path& file) {
  static const std::set<std::string> suffixes = {".safetensors", ".bin",     ".pt",   ".pth", ".ckpt",
                                                 ".gguf",        ".msgpack", ".onnx", ".h5",  ".ot"};
  constexpr uintmax_t kLargestOther = 256 << 20;
  return suffixes.contains(file.extension()) || fs::file_size(file) > kLargestOther ||
         file.filename().string().ends_with(".index.json");
}

// Tokenizer, configuration, licence, a model's own Python code.
void copy_all_but_weights(const Path& from, const Path& to) {
  fs::create_directories(to);
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    if (entry.is_regular_file() && !holds_weights(entry.path())) {
      write_file(to / entry.path().filename(), read_file(entry.path()));
    }
  }
}

// With its tokenizer, if it has one.
void copy_adapter(const Path& from, const Path& to) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const std::string name = entry.path().filename();
    const bool is_of_text = name.find("token") != std::string::npos || name.starts_with("chat_template");
    if (entry.is_regular_file() &&
        (name == kAdapterConfigFile || name == kAdapterWeightsFile || is_of_text)) {
      write_file(to / name, read_file(entry.path()));
    }
  }
}

class Conversion {
 public:
  Conversion(Job& job, const Convert& command)
      : job_(job),
        command_(command),
        source_(command.engine),
        table_(source_.model->description().tensors),
        threads_(
            command.engine.threads.value_or(thread_share(std::vector{RankResources::of_this_process()}, 0))) {
    if (source_.checkpoint.split()) {
      fail("{}: is pre-split already; convert the original", command.engine.model);
    }
    source_.checkpoint.require_weights();
    const auto stored =
        std::ranges::find_if(source_.storage, [](const Storage& it) { return it.format != nullptr; });
    if (command.engine.quantize && stored != source_.storage.end()) {
      fail("{}: is {}-bit already; --quantize needs the 16-bit original", command.engine.model,
           bits_of(stored->quantized().codes));
    }
    if (!command.engine.lora_modules.empty()) {
      fail("convert copies only one adapter; leave --lora-modules out here, and give it to the run");
    }
  }

  void quantize(QuantType type) const {
    const Checkpoint& checkpoint = source_.checkpoint;
    const int64_t max_shard_bytes =
        blaming("--max-shard-size", [&] { return parse_bytes(command_.max_shard_size); });
    const Quantization quantization = {type, command_.double_quant};
    const std::vector<TensorGroup> tensors = quantize_tensors(checkpoint, table_, quantization, threads_);

    PendingFolder folder(job_, command_.output);
    folder.expect_bytes(byte_count(tensors));
    log_info("writing {} in {} to {}", format_bytes(byte_count(tensors)), name_of(type), command_.output);
    copy_other_files(folder.path());
    const JsonObject config = with_quantization(checkpoint.config(), table_, quantization,
                                                take_inventory(checkpoint, table_).unexpected);
    write_file(folder.path() / Path(checkpoint.config().origin()).filename(), config.json().dump(2) + "\n");
    write_shards(folder.path(), tensors, max_shard_bytes, folder.progress());
    folder.publish();
  }

  void split() const {
    if (const Adapter* adapter = source_.adapters.usual();
        adapter != nullptr && adapter->has_whole_tensors()) {
      fail(
          "{}: replaces tensors of its base, which a pre-split checkpoint cannot take; run it on the "
          "original",
          adapter->folder().string());
    }
    const Plan plan = make_plan({source_.model->description(),
                                 source_.storage,
                                 dry_run_of(*source_.model, source_.storage),
                                 {},
                                 /*is_for_pre_split_files=*/true},
                                command_.cluster.describe(command_.engine), command_.engine);
    SplitManifest manifest = {.division = plan.replicas.front()};
    for (size_t id = 0; id < table_.size(); ++id) manifest.storage[table_[id].name] = source_.storage[id];
    const TensorSpec& embedding = table_[source_.model->decoder().embeddings.front()];
    if (embedding.row_count() < source_.model->description().vocabulary_size) {
      manifest.shapes[embedding.name] = embedding.shape;
    }
    const RankShard whole = {table_, source_.storage, {{0, source_.model->description().layer_count()}}, {}};
    const std::string all_bytes = open_slices(source_.checkpoint, whole, 0, threads_)->digest_all().to_text();
    if (!command_.engine.quantize) {
      manifest.original = digest_of_weights(source_.checkpoint);
      manifest.original_bytes = all_bytes;
    }
    manifest.id =
        digest_of(digest_of(take_fingerprint(source_.checkpoint, {})) + all_bytes + manifest.to_json());
    const auto ranks = std::span(plan.ranks).first(manifest.division.ranks());
    int64_t bytes = 0;
    for (const RankPlan& rank : ranks) bytes += rank_bytes(rank);

    PendingFolder folder(job_, command_.output);
    folder.expect_bytes(bytes);
    log_info("writing {} in {} (tp {}, pp {}) to {}", format_bytes(bytes),
             counted(std::ssize(ranks), "rank file"), plan.layout.tp, plan.layout.pp, command_.output);
    copy_other_files(folder.path());
    write_file(folder.path() / kSplitManifestFile, manifest.to_json());
    for (const RankPlan& rank : ranks) {
      write_safetensors(folder.path() / manifest.division.file_of(rank.place()),
                        rank_file_tensors(source_.checkpoint, source_.share_of(rank), threads_),
                        manifest.marks_of(rank.place()), folder.progress());
    }
    folder.publish();
  }

 private:
  void copy_other_files(const Path& to) const {
    copy_all_but_weights(source_.checkpoint.config_folder(), to);
    for (const auto& [name, from] : source_.model->companions()) copy_all_but_weights(from, to / name);
    // Beside its base, it is applied.
    if (const Adapter* adapter = source_.adapters.usual()) copy_adapter(adapter->folder(), to);
  }

  // As stored, which is not always as a GPU holds it.
  int64_t rank_bytes(const RankPlan& rank) const {
    const RankShard share = source_.share_of(rank);
    int64_t bytes = 0;
    for (TensorId id = 0; id < std::ssize(table_); ++id) {
      if (share.holds(id)) bytes += slice_bytes(table_[id], source_.storage[id], rank.shard);
    }
    return bytes;
  }

  Job& job_;
  const Convert& command_;
  OpenedModel source_;
  const TensorTable& table_;
  int threads_;
};

}  // namespace

int Convert::run(Job& job) const {
  job.on_rank_zero([&] {
    const bool has_layout = engine.tp || engine.pp || !cluster.empty();
    if (!has_layout && !engine.quantize) {
      fail("convert needs --quantize, or a layout such as --tp 2 --pp 2; see `shoal convert --help`");
    }
    if (double_quant && (has_layout || !engine.quantize)) {
      fail("--double-quant goes with --quantize and no layout; quantize first, and then split the result");
    }
    const Stopwatch clock;
    const Conversion conversion(job, *this);
    if (has_layout) {
      conversion.split();
    } else {
      conversion.quantize(engine.quantize.value_or(QuantType::nf4));
    }
    log_info("wrote {} in {:.1f} s", output, clock.seconds());
  });
  return 0;
}

}  // namespace shoal::cli
