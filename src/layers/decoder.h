#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "layers/basic.h"
#include "layers/device_step.h"
#include "layers/image_encoder.h"
#include "layers/mixer.h"
#include "layers/row_module.h"
#include "layers/step.h"

namespace shoal {

// The description of a model that is this decoder over these tensors.
ModelDescription describe_decoder(std::string family, TensorTable tensors, const DecoderSpec& spec,
                                  int64_t max_positions);

class DecoderLayer {
 public:
  DecoderLayer(const DecoderLayerSpec& spec, Loader& loader, const CacheSize& cache);

  // The mixer's input, for a stage's first layer.
  void start(Runtime& runtime, Tensor hidden, Tensor normed) const;
  const Mixer& mixer() const { return *mixer_; }
  // The half that works row by row: the output projection and the MLP, added to `hidden`, as are any
  // `features`. It overwrites `normed`, with the input of `next` if there is one.
  void finish(Runtime& runtime, const TokenTypes& types, Tensor attended, Tensor features, Tensor hidden,
              const DecoderLayer* next, Tensor normed) const;

 private:
  std::optional<Norm> attention_norm_;
  std::unique_ptr<const Mixer> mixer_;
  std::unique_ptr<const RowModule> attention_output_;
  std::optional<Norm> attention_output_norm_;
  std::optional<Norm> mlp_norm_;
  std::unique_ptr<const RowModule> mlp_;
  std::optional<Norm> mlp_output_norm_;
  bool is_recurrent_;
};

// One rank's shard of one pipeline stage of a decoder.
class DecoderStage {
 public:
  DecoderStage(const DecoderSpec& spec, const Stage& stage, Loader& loader, const CacheSize& cache,
               std::unique_ptr<ImageEncoder> image_encoder);

  bool has_embedding() const { return embedding_ != nullptr; }
  const ImageEncoder* image_encoder() const { return image_encoder_.get(); }
  // Of the rank's shard; 0 unless it is the last stage.
  int64_t logit_count() const { return head_ != nullptr ? head_->projection.outputs() : 0; }

  void make_copies(Device& device, const Step& step) const;
  // A stage's input is the hidden state of each row. With images, as many rows of features follow for each
  // DeepStack layer that is still to come, the last layer's first.
  int64_t input_rows(const DeviceStep& step) const { return rows_before(layer_indices_.begin, step); }
  // First stage only.
  void embed(Runtime& runtime, const DeviceStep& step, const std::vector<ImageUse>& images, Tensor input);
  // Updates `input`, and returns what goes on: the next stage's input, or on the last one row per sample.
  Tensor run_layers(Runtime& runtime, const DeviceStep& step, Tensor input) const;
  // These two on the last stage only. The logits are the rank's shard of the vocabulary.
  void apply_final_norm(Runtime& runtime, Tensor hidden) const { head_->norm.apply(runtime, hidden, hidden); }
  void compute_logits(Runtime& runtime, const RowAdapters& adapters, Tensor hidden, Tensor logits) const;

 private:
  struct Head {
    Norm norm;
    Linear projection;
    std::optional<float> cap;
  };

  void load_rotaries(const DecoderSpec& spec, Range layers, Loader& loader);
  int64_t rows_before(int64_t layer, const DeviceStep& step) const;
  // Empty if the layer adds none.
  Tensor features_for(int64_t layer, const DeviceStep& step, Tensor input) const;

  Range layer_indices_;
  int64_t deepstack_layers_;
  std::unique_ptr<const Embedding> embedding_;
  std::unique_ptr<ImageEncoder> image_encoder_;
  std::vector<Rotary> rotaries_;
  std::vector<std::optional<size_t>> rotary_of_layer_;
  std::vector<DecoderLayer> layers_;
  std::unique_ptr<const Head> head_;
};

}  // namespace shoal
