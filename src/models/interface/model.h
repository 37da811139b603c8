#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cluster/placement/model_description.h"
#include "layers/image_encoder.h"
#include "layers/specs.h"
#include "layers/task_runner.h"
#include "models/interface/policy.h"
#include "models/interface/prompt_format.h"
#include "shoal/options.h"
#include "weights/checkpoint.h"
#include "weights/safetensors_writer.h"

namespace shoal {

// What a family reads.
struct ModelSource {
  JsonObject config;
  Path folder;  // for the other configuration files
  EngineOptions options;
  const Checkpoint* checkpoint = nullptr;  // for what the configuration leaves open

  // Both are absent if no list of tensors tells.
  std::optional<bool> stores(const std::string& tensor) const;
  std::optional<Shape> shape_of(const std::string& tensor) const;
  // The first of the prefixes under which the tensor is stored, or else the very first.
  std::string prefix_of(const std::string& tensor, std::initializer_list<std::string> prefixes) const;
};

// What a made-up tokenizer must offer for the prompt format to work.
struct StandInText {
  int64_t size = 0;                       // ids from 0 up to this all get a token
  std::map<int64_t, std::string> placed;  // special tokens whose ids the configuration fixes
  std::vector<std::string> others;        // they take the highest free ids
  std::string chat_template;
};

// A model of some family, as its configuration describes it. As it stands, this is a text decoder that uses
// its checkpoint's chat template.
class Model {
 public:
  Model(ModelDescription description, DecoderSpec decoder);
  virtual ~Model() = default;

  const ModelDescription& description() const { return description_; }
  const DecoderSpec& decoder() const { return decoder_; }

  // Other folders that belong to it, by the subfolder that a self-contained copy has for them.
  virtual std::map<std::string, Path> companions() const { return {}; }
  // Tells the checkpoint what only the family knows of how the weights are stored.
  virtual void prepare(Checkpoint& checkpoint) const;

  // These two are null if the model has none.
  virtual std::unique_ptr<ImageEncoder> load_image_encoder(Loader& loader) const;
  virtual std::unique_ptr<TaskRunner> load_task_runner(Loader& loader, const Stage& stage) const;

  // The companion that holds the tokenizer; empty for the model's own folder.
  virtual std::string text_companion() const { return {}; }
  virtual TokenizerOptions tokenizer_options() const { return {}; }
  // The model and the tokenizer must outlive the result.
  virtual std::unique_ptr<PromptFormat> prompt_format(const TextFiles& text) const;
  // Null for a model that gives text. The arguments must outlive the result.
  virtual std::unique_ptr<Policy> policy(const Checkpoint& checkpoint, const TextFiles& text,
                                         Precision precision) const;

  // The rest serves `shoal synth`, which makes a stand-in with random weights in `folder`.
  virtual StandInText stand_in_text() const;
  // The configuration with only `count` decoder layers.
  virtual JsonObject with_layers(const JsonObject& config, int64_t count, const Path& folder) const;
  virtual void write_stand_in_files(const Path& /*folder*/) const {}
  virtual void adjust_stand_in_weights(std::vector<TensorGroup>& /*tensors*/) const {}

 private:
  ModelDescription description_;
  DecoderSpec decoder_;
};

}  // namespace shoal
