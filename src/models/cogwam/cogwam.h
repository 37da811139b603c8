#pragma once

#include <memory>

#include "models/cogwam/streams.h"
#include "models/interface/family.h"
#include "models/shared/grid_model.h"

namespace shoal {

// A robot's policy: a Qwen3.5 planner with learned queries, DINOv3, and a flow-matching head. The queries are
// tokens whose ids follow the planner's vocabulary.
class CogWam final : public GridModel {
 public:
  CogWam(ModelDescription description, DecoderSpec decoder, Vision vision, cogwam::Config config,
         cogwam::StreamsSpec streams);

  const cogwam::Config& config() const { return config_; }
  const PatchFormat& dino_patches() const { return streams_.dino.patches; }

  std::map<std::string, Path> companions() const override {
    return {{"base_vlm", config_.base_vlm}, {"dino", config_.dino}};
  }
  void prepare(Checkpoint& checkpoint) const override { checkpoint.attach("dino", config_.dino); }
  std::unique_ptr<TaskRunner> load_task_runner(Loader& loader, const Stage& stage) const override;
  std::string text_companion() const override { return "base_vlm"; }
  TokenizerOptions tokenizer_options() const override;
  std::unique_ptr<Policy> policy(const Checkpoint& checkpoint, const TextFiles& text,
                                 Precision precision) const override;

  // These are in stand_in.cpp.
  StandInText stand_in_text() const override;
  JsonObject with_layers(const JsonObject& config, int64_t count, const Path& folder) const override;
  void write_stand_in_files(const Path& folder) const override;
  void adjust_stand_in_weights(std::vector<TensorGroup>& tensors) const override;

 private:
  cogwam::Config config_;
  cogwam::StreamsSpec streams_;
};

Family cogwam_family();

}  // namespace shoal
