#pragma once

#include "layers/wide_norm.h"

namespace shoal::cogwam {

// Attention whose queries and keys are each normalized across all of their heads.
struct WideAttentionSpec {
  LinearSpec query;
  LinearSpec key_value;
  LinearSpec output;
  WideNormsSpec norms;
};

// A block of a flow-matching transformer: self-attention and an MLP, each shifted, scaled and gated by the
// flow's time, with attention to a context between them.
struct FlowBlockSpec {
  static constexpr int64_t kModulationRows = 6;  // shift, scale and gate, twice

  int64_t width = 0;
  int64_t context_rows = 0;
  HeadsSpec heads;
  float epsilon = 0;
  TensorId modulation = 0;
  WideAttentionSpec self_attention;
  NormSpec cross_norm;
  WideAttentionSpec cross_attention;
  MlpSpec mlp;
};

class FlowBlock {
 public:
  struct Pass {
    Tensor modulation;   // the time's, to which the block adds its own
    Tensor angles;       // for neighbouring pairs
    Tensor keys_values;  // all that the rows see; the block writes their own at the end
    bool wants_only_keys = false;
  };

  FlowBlock(const FlowBlockSpec& spec, Loader& loader);

  // Holds the context's keys and values for all later passes.
  void read_context(Runtime& runtime, Tensor context) const;
  void apply(Runtime& runtime, const Pass& pass, Tensor hidden) const;

 private:
  struct WideAttention {
    WideAttention(const WideAttentionSpec& spec, Loader& loader);

    Linear query;
    Linear key_value;
    Linear output;
    WideNorm query_norm;
    WideNorm key_norm;
  };

  void attend(Runtime& runtime, const WideAttention& attention, Tensor queries, Tensor keys_values,
              Tensor output) const;

  Heads heads_;
  float epsilon_;
  Memory modulation_;  // with 1 added to the scales
  WideAttention self_;
  Norm cross_norm_;
  WideAttention cross_;
  Mlp mlp_;
  HeldActivations context_;
};

}  // namespace shoal::cogwam
