#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model_description.h"
#include "device/operands.h"

// Layers as plain data. A family fills these in from its configuration, and knows nothing of ranks or
// devices.

namespace shoal {

struct LinearSpec {
  std::vector<TensorId> weights;  // fused along the outputs
  std::vector<TensorId> biases;   // one per weight, or none
  bool splits_inputs = false;     // then each rank has partial sums, which the layer reduces
};

// One product for several projections of the same input.
LinearSpec fuse(const std::vector<LinearSpec>& parts);

struct NormSpec {
  Normalization::Kind kind = Normalization::rms;
  float epsilon = 0;
  TensorId weight = 0;
  std::optional<TensorId> bias;
  float weight_offset = 0;  // Gemma stores weight - 1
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
  LinearSpec output;
  std::optional<NormSpec> query_norm;  // per head
  std::optional<NormSpec> key_norm;
  int64_t window = 0;  // 0 is none
  size_t rotary = 0;   // index into DecoderSpec::rotaries
};

struct MlpSpec {
  Partition width;
  Activation activation = Activation::silu;
  bool is_gated = true;
  LinearSpec up;  // if gated, followed by the gate
  LinearSpec down;
};

struct RotarySpec {
  std::vector<float> frequencies;  // radians per position, for each pair of a head's values
  float amplitude = 1;
};

struct DecoderLayerSpec {
  NormSpec attention_norm;
  AttentionSpec attention;
  std::optional<NormSpec> attention_output_norm;
  NormSpec mlp_norm;
  MlpSpec mlp;
  std::optional<NormSpec> mlp_output_norm;
};

struct DecoderSpec {
  std::vector<TensorId> embeddings;  // each table's ids follow those of the one before
  float embedding_scale = 1;
  std::vector<RotarySpec> rotaries;
  std::vector<DecoderLayerSpec> layers;
  NormSpec final_norm;
  LinearSpec head;
  std::optional<float> logit_cap;
};

// A pre-norm transformer block without mask or positions.
struct VisionBlockSpec {
  NormSpec attention_norm;
  HeadsSpec heads;
  LinearSpec query_key_value;
  LinearSpec output;
  NormSpec mlp_norm;
  MlpSpec mlp;
};

enum class Bias : uint8_t { without, with };
inline Bias bias_if(bool present) { return present ? Bias::with : Bias::without; }

// Adds the tensors of layers to a table, under a prefix of their names. Modules get ".weight" and ".bias".
class TableScope {
 public:
  TableScope(TensorTable& table, std::string prefix, Site site);

  TensorId floats(const std::string& name, const Shape& shape) const;
  // Split by rows.
  TensorId embedding(const std::string& name, int64_t rows, int64_t width) const;
  NormSpec rms_norm(const std::string& module, int64_t width, double epsilon, float weight_offset = 0) const;
  NormSpec layer_norm(const std::string& module, int64_t width, double epsilon) const;
  // Each rank computes its share of each part of the outputs.
  LinearSpec split_outputs(const std::string& module, const std::vector<Partition>& outputs, int64_t inputs,
                           Bias bias = Bias::without) const;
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
