#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cluster/placement/model_description.h"
#include "engine/prompt_format.h"
#include "layers/action_head.h"
#include "layers/image_encoder.h"
#include "layers/specs.h"
#include "shoal/options.h"
#include "weights/checkpoint.h"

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
  virtual void prepare(Checkpoint& /*checkpoint*/) const {}

  // These two are null if the model has none.
  virtual std::unique_ptr<ImageEncoder> load_image_encoder(Loader& loader) const;
  virtual std::unique_ptr<ActionHead> load_action_head(Loader& loader, const Stage& stage) const;

  // The companion that holds the tokenizer; empty for the model's own folder.
  virtual std::string text_companion() const { return {}; }
  virtual TokenizerOptions tokenizer_options() const { return {}; }
  // The model and the tokenizer must outlive the result.
  virtual std::unique_ptr<PromptFormat> prompt_format(const TextFiles& text) const;
  virtual StandInText stand_in_text() const;

 private:
  ModelDescription description_;
  DecoderSpec decoder_;
};

// As config.json's model_type spells them, where there is one.
std::vector<std::string> family_names();
std::string family_of(const JsonObject& config);
std::unique_ptr<Model> describe_model(const ModelSource& source);

// The checkpoint that `options` name, with its model. They may yet disagree.
struct DescribedModel {
  // `tensor_list` stands in for the weights.
  explicit DescribedModel(const EngineOptions& options,
                          const std::optional<Path>& tensor_list = std::nullopt);

  Checkpoint checkpoint;
  std::unique_ptr<const Model> model;
  Path tokenizer_folder;
};

}  // namespace shoal
