#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cluster/placement/model_description.h"
#include "device/experts.h"
#include "weights/stacked_experts.h"

// Layers as plain data. A family fills these in from its configuration, and knows nothing of ranks or
// devices.

namespace shoal {

inline constexpr TensorId kNoBias = -1;

struct LinearSpec {
  std::vector<TensorId> weights;  // fused along the outputs
  std::vector<TensorId> biases;   // one per weight, which may be kNoBias; or none
  bool splits_inputs = false;     // then each rank has partial sums, which the layer reduces
};

// One matrix multiplication for several projections of the same input.
LinearSpec fuse(const std::vector<LinearSpec>& parts);

struct NormSpec {
  Normalization::Kind kind = Normalization::rms;
  float epsilon = 0;
  TensorId weight = 0;
  std::optional<TensorId> bias;
  float weight_offset = 0;  // added to the stored weight
  float weight_scale = 1;   // which multiplies that sum
};

// RMS norms over all heads of the queries, and of the keys, which ranks have shared out.
struct WideNormsSpec {
  NormSpec query;
  NormSpec key;
};

struct HeadsSpec {
  int64_t query_count = 0;
  int64_t kv_count = 0;
  int64_t size = 0;
  std::optional<double> score_scale;  // 1 / sqrt(size) if absent

  Partition queries() const { return Partition::heads(query_count, size); }
  Partition keys() const { return Partition::kv_heads(kv_count, size, query_count); }
  Heads share_of(const Shard& shard) const;
};

struct AttentionSpec {
  HeadsSpec heads;
  LinearSpec query_key_value;
  // For each head its query, and then a gate on its output. With it, `query_key_value` has no queries, and
  // there is a `query_norm`.
  std::optional<LinearSpec> gated_query;
  LinearSpec output;
  std::optional<NormSpec> query_norm;  // per head
  std::optional<NormSpec> key_norm;
  std::optional<WideNormsSpec> wide_norms;
  int64_t window = 0;             // 0 is none
  size_t rotary = 0;              // index into DecoderSpec::rotaries
  std::optional<TensorId> sinks;  // as in Heads
};

// Linear attention. Ranks are dealt key heads, each with its value heads.
struct DeltaRuleSpec {
  int64_t key_count = 0;
  int64_t group = 1;  // value heads per key head
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;
  LinearSpec input;          // queries, keys, values, gates, beta logits and decay logits
  TensorId convolution = 0;  // [channel][tap], over the first three
  TensorId log_rates = 0;
  TensorId decay_biases = 0;
  NormSpec norm;  // per value head
  LinearSpec output;

  Partition keys() const { return Partition::heads(key_count, key_size); }
  Partition value_heads() const { return Partition::heads(key_count, group); }
  Partition values() const { return value_heads().times(value_size); }
};

struct MlpSpec {
  Partition width;
  Activation activation = Activation::silu;
  bool is_gated = true;
  LinearSpec up;  // if gated, followed by the gate
  LinearSpec down;
};

// A mixture of experts: each token takes a few of the routed MLPs, and the shared one if there is one.
struct ExpertsSpec {
  Router router;
  LinearSpec logits;  // one for each routed expert. The sigmoid of a further one scales the shared expert
  std::optional<TensorId> correction_bias;
  std::vector<MlpSpec> routed;  // gated, and all alike
  GateClamp clamp;              // in those
  std::optional<MlpSpec> shared;
  std::vector<StackedExperts> stacks;  // how a checkpoint may store the routed ones
};

using FeedForwardSpec = std::variant<MlpSpec, ExpertsSpec>;

struct RotarySpec {
  std::vector<float> frequencies;  // radians per position, for each pair of a head's values
  float amplitude = 1;
  std::vector<int32_t> axes;       // for each pair, the part of a RotaryPosition; the first if empty
  std::optional<TensorId> stored;  // frequencies that replace those above
  // LongRoPE's, for all positions of a sequence that is longer than `short_context`.
  std::vector<float> long_frequencies;
  int64_t short_context = 0;

  bool operator==(const RotarySpec&) const = default;
};

class RowModules;

struct DecoderLayerSpec {
  // Each branch then takes its input as it is.
  void move_norms_to_outputs() {
    attention_output_norm.swap(attention_norm);
    mlp_output_norm.swap(mlp_norm);
  }

  std::optional<NormSpec> attention_norm;
  std::variant<AttentionSpec, DeltaRuleSpec> attention;
  std::optional<NormSpec> attention_output_norm;
  std::optional<NormSpec> mlp_norm;
  FeedForwardSpec mlp;
  std::optional<NormSpec> mlp_output_norm;
  std::shared_ptr<const RowModules> row_modules;  // the plain ones if null
};

struct DecoderSpec {
  std::vector<TensorId> embeddings;  // each table's ids follow those of the one before
  float embedding_scale = 1;
  std::vector<RotarySpec> rotaries;
  std::vector<DecoderLayerSpec> layers;
  NormSpec final_norm;
  LinearSpec head;
  std::optional<float> logit_cap;
  int64_t deepstack_layers = 0;  // so many first layers each add image features of their own to their output
};

// A transformer block without a mask.
struct VisionBlockSpec {
  NormSpec attention_norm;
  HeadsSpec heads;
  LinearSpec query_key_value;
  LinearSpec output;
  NormSpec mlp_norm;
  MlpSpec mlp;
  bool norms_outputs = false;               // of the two branches, in place of their inputs
  std::optional<TensorId> attention_scale;  // for each column of the branch's output
  std::optional<TensorId> mlp_scale;
  std::optional<WideNormsSpec> wide_norms;
};

enum class Bias : uint8_t { without, with };
inline Bias bias_if(bool present) { return present ? Bias::with : Bias::without; }

// Adds the tensors of layers to a table, under a prefix of their names. Modules get ".weight" and ".bias".
class TableScope {
 public:
  TableScope(TensorTable& table, std::string prefix, Site site = {});

  TableScope inside(const std::string& prefix) const { return {table_, prefix_ + prefix, site_}; }
  TableScope at(Site site) const { return {table_, prefix_, site}; }
  // For tensors that a step of decoding does not read.
  TableScope occasional() const { return at({site_.kind, site_.layer_index, true}); }
  TableScope in_expert(int64_t index, int64_t count) const {
    return at({.kind = site_.kind, .layer_index = site_.layer_index, .expert = index, .expert_count = count});
  }
  int64_t layer_index() const { return site_.layer_index; }
  std::string full_name(const std::string& name) const { return prefix_ + name; }

  TensorId floats(const std::string& name, const Shape& shape) const;
  // Each rank holds its shard of each part of the first axis.
  TensorId split_floats(const std::string& name, const Shape& shape,
                        const std::vector<Partition>& parts) const;
  // Split by rows. The last axis is the width.
  TensorId embedding(const std::string& name, const Shape& shape) const;
  NormSpec rms_norm(const std::string& module, int64_t width, double epsilon, float weight_offset = 0) const;
  // q_norm and k_norm.
  WideNormsSpec wide_norms(const HeadsSpec& heads, double epsilon) const;
  NormSpec layer_norm(const std::string& module, int64_t width, double epsilon) const;
  // Each rank computes all outputs.
  LinearSpec whole_linear(const std::string& module, int64_t outputs, int64_t inputs, Bias bias) const;
  // The same for a convolution that takes each patch once, and so is a matrix with more axes.
  LinearSpec patch_embedding(const std::string& module, const Shape& shape, Bias bias = Bias::with) const;
  // The same for a bare parameter of [inputs, outputs], which no format quantizes.
  LinearSpec transposed_linear(const std::string& name, int64_t outputs, int64_t inputs) const;
  // A `whole_linear` that --quantize leaves alone, since small errors would change its choices.
  LinearSpec router(const std::string& module, int64_t outputs, int64_t inputs, Bias bias) const;
  // Without a gate.
  MlpSpec plain_mlp(const std::string& up, const std::string& down, int64_t inputs, const Partition& width,
                    int64_t outputs, Activation activation, Bias bias = Bias::with) const;
  // Each rank computes its shard of each part of the outputs.
  LinearSpec split_outputs(const std::string& module, const std::vector<Partition>& outputs, int64_t inputs,
                           Bias bias = Bias::without) const;
  // For one matrix that holds the gates and then the values, which MlpSpec::up wants the other way round.
  LinearSpec gates_and_values(const std::string& module, const Partition& width, int64_t inputs) const;
  LinearSpec split_inputs(const std::string& module, int64_t outputs, const Partition& inputs,
                          Bias bias = Bias::without) const;

 private:
  TensorId add(const std::string& name, Shape shape, TensorRole role, std::vector<Partition> row_parts,
               Partition columns) const;
  LinearSpec linear(const std::string& module, const std::vector<Partition>& outputs, const Partition& inputs,
                    Bias bias) const;

  TensorTable& table_;
  std::string prefix_;
  Site site_;
};

}  // namespace shoal
