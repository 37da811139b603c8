#include "models/cogwam/cogwam.h"

#include "layers/decoder.h"
#include "models/cogwam/action_head.h"
#include "models/qwen3_5/qwen3_5.h"
#include "models/shared/config_keys.h"

namespace shoal {
namespace {

constexpr const char* kLanguageModel = "model.language_model.";

// Training resized the embedding to the tokenizer, so no configuration has its size.
int64_t read_vocabulary_size(const ModelSource& source, const JsonObject& text, const TableScope& planner) {
  const std::optional<Shape> shape =
      source.shape_of(planner.inside(kLanguageModel).full_name("embed_tokens.weight"));
  if (shape && shape->size() == 2 && shape->front() > 0) return shape->front();
  const JsonObject manifest = JsonObject::load_if_present(source.folder / "artifact_manifest.json");
  return manifest.object("model").object("geometry").count("vocab_size", text.count("vocab_size"));
}

}  // namespace

CogWam::CogWam(ModelDescription description, DecoderSpec decoder, Vision vision, cogwam::Config config,
               cogwam::StreamsSpec streams)
    : GridModel(std::move(description), std::move(decoder), std::move(vision)),
      config_(std::move(config)),
      streams_(std::move(streams)) {}

std::unique_ptr<TaskRunner> CogWam::load_task_runner(Loader& loader, const Stage& stage) const {
  return cogwam::load_streams(config_, streams_, stage, loader);
}

TokenizerOptions CogWam::tokenizer_options() const {
  const cogwam::PlannerConfig& planner = config_.planner;
  return {.appended = {planner.world_token, planner.action_token, planner.keep_token, planner.update_token}};
}

namespace {

std::unique_ptr<Model> describe_cogwam(const ModelSource& source) {
  cogwam::Config config = cogwam::Config::read(source);
  const ModelSource base = {load_config(config.base_vlm), config.base_vlm};
  if (base.config.get<std::string>("model_type", "") != "qwen3_5") {
    base.config.reject("model_type", "must be qwen3_5, which CogWAM is built on");
  }
  refuse_general_settings(base.config);
  const JsonObject text = base.config.object("text_config");
  const int64_t hidden = text.count("hidden_size");

  TensorTable table;
  const TableScope root(table, "");
  const TableScope planner = root.inside("qwen_vl_interface.model.");
  DecoderSpec decoder = qwen3_5::describe_layers(text, planner.inside(kLanguageModel));
  const bool is_tied = !source.stores(planner.full_name("lm_head.weight")).value_or(true);
  add_embedding_and_head(source, planner, kLanguageModel, read_vocabulary_size(source, text, planner), hidden,
                         is_tied, decoder);
  decoder.embeddings.push_back(
      root.embedding("world_plan_queries.embedding", {1, config.planner.world_queries, hidden}));
  decoder.embeddings.push_back(
      root.embedding("action_plan_queries.embedding", {1, config.planner.action_queries, hidden}));
  GridModel::Vision vision = qwen3_5::describe_vision(base, planner);
  vision.encoder.max_patches = vision.images.grid_for(config.image_width, config.image_height).count();

  ModelDescription description =
      describe_decoder("cogwam", std::move(table), decoder, qwen3_5::max_positions_of(text));
  description.rewinds_sequences = true;
  cogwam::DinoSpec dino =
      cogwam::describe_dino(source.config.object("framework").object("dino"), config, description);
  cogwam::StreamsSpec streams = cogwam::describe_streams(config, std::move(dino), description);
  return std::make_unique<CogWam>(std::move(description), std::move(decoder), std::move(vision),
                                  std::move(config), std::move(streams));
}

}  // namespace

Family cogwam_family() {
  return {.model_types = {"cogwam"},
          .describe = describe_cogwam,
          .recognizes =
              [](const JsonObject& config) {
                return config.origin().ends_with(cogwam::kPolicyFile) ||
                       (!config.has("model_type") &&
                        config.object("framework").get<std::string>("name", "") == "CogWAM");
              },
          .config_file = cogwam::kPolicyFile,
          .tensor_list = cogwam::kShapeListFile,
          .other_settings = {cogwam::kStatisticsFile},
          .engine_options = {{"base_vlm", &EngineOptions::base_vlm, takes::text("DIR|org/name"),
                              "For CogWAM, the model whose configuration and tokenizer its planner uses",
                              kNamesModel | kKeepsResults | kPerRank},
                             {"dino", &EngineOptions::dino, takes::text("DIR|org/name"),
                              "For CogWAM, the DINOv3 checkpoint", kNamesModel | kKeepsResults | kPerRank}}};
}

}  // namespace shoal
