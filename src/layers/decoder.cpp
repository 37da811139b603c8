#include "layers/decoder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "layers/attention.h"
#include "layers/delta_rule.h"
#include "layers/experts.h"

namespace shoal {
namespace {

const RowModules& modules_of(const DecoderLayerSpec& layer) {
  static const RowModules plain;
  return layer.row_modules != nullptr ? *layer.row_modules : plain;
}

std::unique_ptr<const Mixer> load_mixer(const DecoderLayerSpec& layer, Loader& loader,
                                        const CacheSize& cache) {
  if (const auto* attention = std::get_if<AttentionSpec>(&layer.attention)) {
    return std::make_unique<CachedAttention>(*attention, modules_of(layer), loader, cache.pages);
  }
  return std::make_unique<DeltaRule>(std::get<DeltaRuleSpec>(layer.attention), loader, cache.state_slots);
}

std::unique_ptr<const RowModule> load_feed_forward(const DecoderLayerSpec& layer, Loader& loader) {
  if (const auto* mlp = std::get_if<MlpSpec>(&layer.mlp)) return modules_of(layer).mlp(*mlp, loader);
  return std::make_unique<MixtureOfExperts>(std::get<ExpertsSpec>(layer.mlp), loader);
}

void convert(Device& device, Tensor source, Tensor copy) {
  device.zero(copy);
  device.add(source, copy);
}

// hidden += update, which goes on to the next branch as `normed`, with or without a norm.
void add_for_branch(Runtime& runtime, const std::optional<Norm>& norm, Tensor update, Tensor hidden,
                    Tensor normed) {
  if (norm) {
    norm->apply_to_sum(runtime, update, hidden, normed);
  } else {
    runtime.device.add(update, hidden);
    convert(runtime.device, hidden, normed);
  }
}

}  // namespace

ModelDescription describe_decoder(std::string family, TensorTable tensors, const DecoderSpec& spec,
                                  int64_t max_positions) {
  ModelDescription model = {
      .family = std::move(family), .tensors = std::move(tensors), .max_positions = max_positions};
  const Shape& head = model.tensors[spec.head.weights.front()].shape;
  model.vocabulary_size = head.front();
  model.hidden_size = head.back();
  for (const TensorId table : spec.embeddings) {
    model.input_vocabulary_size += model.tensors[table].row_count();
  }
  for (const RotarySpec& rotary : spec.rotaries) {
    model.short_context = std::max(model.short_context, rotary.short_context);
  }
  for (const DecoderLayerSpec& layer : spec.layers) {
    if (const auto* attention = std::get_if<AttentionSpec>(&layer.attention)) {
      model.query_heads = attention->heads.queries();
      model.layers.push_back({.cached_heads = attention->heads.keys()});
    } else {
      model.layers.push_back({.state = DeltaRule::state(std::get<DeltaRuleSpec>(layer.attention))});
    }
    if (const auto* experts = std::get_if<ExpertsSpec>(&layer.mlp)) {
      model.experts = {std::ssize(experts->routed), experts->router.top_k, experts->routed.front().width};
      model.layers.back().has_experts = true;
    }
  }
  return model;
}

DecoderLayer::DecoderLayer(const DecoderLayerSpec& spec, Loader& loader, const CacheSize& cache)
    : attention_norm_(Norm::load_if(spec.attention_norm, loader)),
      mixer_(load_mixer(spec, loader, cache)),
      attention_output_(modules_of(spec).attention_output(
          std::visit([](const auto& mixer) { return mixer.output; }, spec.attention), loader)),
      attention_output_norm_(Norm::load_if(spec.attention_output_norm, loader)),
      mlp_norm_(Norm::load_if(spec.mlp_norm, loader)),
      mlp_(load_feed_forward(spec, loader)),
      mlp_output_norm_(Norm::load_if(spec.mlp_output_norm, loader)),
      is_recurrent_(std::holds_alternative<DeltaRuleSpec>(spec.attention)) {}

void DecoderLayer::start(Runtime& runtime, Tensor hidden, Tensor normed) const {
  if (attention_norm_) {
    attention_norm_->apply(runtime, hidden, normed);
  } else {
    convert(runtime.device, hidden, normed);
  }
}

void DecoderLayer::finish(Runtime& runtime, const TokenTypes& types, Tensor attended, Tensor features,
                          Tensor hidden, const DecoderLayer* next, Tensor normed) const {
  Workspace::Frame frame(runtime.workspace);
  // Recurrent layers are too sensitive for partial sums in bfloat16.
  const Tensor update =
      frame.tensor(hidden.rows, hidden.cols, is_recurrent_ ? DType::f32 : runtime.reduced_dtype());
  attention_output_->apply(runtime, types, attended, update);
  if (attention_output_norm_) attention_output_norm_->apply(runtime, update, update);

  add_for_branch(runtime, mlp_norm_, update, hidden, normed);
  mlp_->apply(runtime, types, normed, update);
  if (mlp_output_norm_) mlp_output_norm_->apply(runtime, update, update);
  if (!features.empty()) runtime.device.add(features, hidden);
  if (next != nullptr) {
    add_for_branch(runtime, next->attention_norm_, update, hidden, normed);
  } else {
    runtime.device.add(update, hidden);
  }
}

DecoderStage::DecoderStage(const DecoderSpec& spec, const Stage& stage, Loader& loader,
                           const CacheSize& cache, std::unique_ptr<ImageEncoder> image_encoder)
    : layer_indices_(stage.layers),
      deepstack_layers_(spec.deepstack_layers),
      image_encoder_(std::move(image_encoder)) {
  if (stage.is_first) embedding_ = std::make_unique<Embedding>(spec, loader);
  load_rotaries(spec, stage.layers, loader);
  for (int64_t index = stage.layers.begin; index < stage.layers.end; ++index) {
    layers_.emplace_back(spec.layers[index], loader, cache);
  }
  if (stage.is_last) {
    head_ = std::make_unique<Head>(
        Head{Norm(spec.final_norm, loader), Linear(spec.head, loader), spec.logit_cap});
  }
}

// Layers that store equal frequencies share their angles.
void DecoderStage::load_rotaries(const DecoderSpec& spec, Range layers, Loader& loader) {
  std::vector<RotarySpec> distinct;
  for (int64_t index = layers.begin; index < layers.end; ++index) {
    std::optional<size_t>& chosen = rotary_of_layer_.emplace_back();
    const auto* attention = std::get_if<AttentionSpec>(&spec.layers[index].attention);
    if (attention == nullptr) continue;
    RotarySpec rotary = spec.rotaries[attention->rotary];
    if (const auto stored = std::exchange(rotary.stored, std::nullopt)) {
      rotary.frequencies = loader.read_floats(*stored);
    }
    chosen = std::ranges::find(distinct, rotary) - distinct.begin();
    if (chosen == distinct.size()) rotaries_.emplace_back(distinct.emplace_back(rotary), loader);
  }
}

void DecoderStage::make_copies(Device& device, const Step& step) const {
  for (const DecoderLayer& layer : layers_) layer.mixer().make_copies(device, step);
}

int64_t DecoderStage::rows_before(int64_t layer, const DeviceStep& step) const {
  return step.rows * (1 + (step.has_images ? std::max<int64_t>(deepstack_layers_ - layer, 0) : 0));
}

Tensor DecoderStage::features_for(int64_t layer, const DeviceStep& step, Tensor input) const {
  return input.row_range({rows_before(layer + 1, step), rows_before(layer, step)});
}

void DecoderStage::embed(Runtime& runtime, const DeviceStep& step, const std::vector<ImageUse>& images,
                         Tensor input) {
  const Tensor hidden = input.row_range({0, step.rows});
  embedding_->apply(runtime, step.token_ids, hidden);
  if (input.rows > step.rows) runtime.device.zero(input.row_range({step.rows, input.rows}));
  for (const ImageUse& use : images) {
    expect(image_encoder_ != nullptr, "images only for a model that reads them");
    const WithAdapters of_image(runtime, {.of_all = use.adapter});
    if (use.image != nullptr) image_encoder_->encode(runtime, *use.image);
    Workspace::Frame frame(runtime.workspace);
    const Tensor features = frame.floats(std::ssize(use.features), hidden.cols);
    std::vector<int32_t> feature_of_row(hidden.rows, -1);
    for (int32_t i = 0; i < std::ssize(use.rows); ++i) feature_of_row[use.rows[i]] = i;
    const int32_t* sources = frame.upload(feature_of_row);
    image_encoder_->project(runtime, use.features, features);
    runtime.device.add_rows(features, sources, 1, hidden);
    for (int64_t layer = 0; layer < deepstack_layers_; ++layer) {
      image_encoder_->project_for_layer(runtime, layer, use.features, features);
      runtime.device.add_rows(features, sources, 1, features_for(layer, step, input));
    }
  }
}

Tensor DecoderStage::run_layers(Runtime& runtime, const DeviceStep& step, Tensor input) const {
  Tensor hidden = input.row_range({0, step.rows});
  Workspace::Frame step_frame(runtime.workspace);
  const WithAdapters of_step(runtime, step.adapters);
  std::vector<Tensor> angles;
  angles.reserve(rotaries_.size());
  for (const Rotary& rotary : rotaries_) {
    angles.push_back(rotary.angles(runtime, step_frame, step.positions, step.rows));
  }
  const Tensor normed = step_frame.activations(hidden.rows, hidden.cols);
  layers_.front().start(runtime, hidden, normed);
  for (size_t index = 0; index < layers_.size(); ++index) {
    const DecoderLayer& layer = layers_[index];
    const DecoderLayer* next = index + 1 < layers_.size() ? &layer + 1 : nullptr;
    const std::optional<size_t> rotary = rotary_of_layer_[index];
    Workspace::Frame frame(runtime.workspace);
    Tensor attended = frame.activations(normed.rows, layer.mixer().outputs());
    layer.mixer().apply(runtime, step, rotary ? angles[*rotary] : Tensor(), normed, attended);
    Tensor features = features_for(layer_indices_.begin + static_cast<int64_t>(index), step, input);
    // After the model's last attention, nothing reads the rows that are not sampled.
    const bool drops_rows = head_ != nullptr && next == nullptr && step.sample_count < hidden.rows;
    if (drops_rows) {
      attended = frame.gather(attended, step.sampled_rows, step.sample_count);
      const Tensor sampled = frame.gather(hidden, step.sampled_rows, step.sample_count);
      hidden = hidden.row_range({0, step.sample_count});
      convert(runtime.device, sampled, hidden);
      if (!features.empty()) features = frame.gather(features, step.sampled_rows, step.sample_count);
      runtime.adapters = step.sampled_adapters;
    }
    layer.finish(runtime, drops_rows ? step.sampled_types : step.types, attended, features, hidden, next,
                 normed.row_range({0, hidden.rows}));
  }
  return head_ != nullptr ? hidden : input.row_range({0, rows_before(layer_indices_.end, step)});
}

void DecoderStage::compute_logits(Runtime& runtime, const RowAdapters& adapters, Tensor hidden,
                                  Tensor logits) const {
  const WithAdapters of_rows(runtime, adapters);
  Workspace::Frame frame(runtime.workspace);
  const Tensor normed = frame.activations(hidden.rows, hidden.cols);
  head_->norm.apply(runtime, hidden, normed);
  head_->projection.apply(runtime, normed, logits);
  if (const std::optional<float> cap = head_->cap) runtime.device.soft_cap(*cap, logits);
}

}  // namespace shoal
