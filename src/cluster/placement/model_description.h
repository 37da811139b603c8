#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weights/tensor_table.h"

namespace shoal {

// What a layer keeps from step to step.
struct LayerMemory {
  Partition cached_heads;        // of keys, and again of values, for each token
  std::vector<Partition> state;  // floats in each slot of recurrent state
  std::vector<Partition> held;   // floats, whatever the load
  bool has_experts = false;
};

// Of each layer that has routed experts.
struct ExpertCounts {
  // Of the experts, the part that so many tokens choose, if each chooses at random.
  double part_chosen_by(double tokens) const {
    return count == 0 ? 0
                      : 1 - std::pow(1 - (static_cast<double>(top_k) / static_cast<double>(count)), tokens);
  }

  int64_t count = 0;
  int64_t top_k = 0;
  Partition width;
};

// All that must be known of a model to place it, derived from its configuration alone.
struct ModelDescription {
  std::string family;
  TensorTable tensors;

  int64_t hidden_size = 0;
  int64_t vocabulary_size = 0;        // ids that have a logit
  int64_t input_vocabulary_size = 0;  // ids that have an embedding
  int64_t max_positions = 0;
  int64_t max_block_tokens = 0;  // the longest bidirectional block, gaps included
  int64_t short_context = 0;     // if positive, a longer sequence takes LongRoPE's second frequencies
  Partition query_heads;
  std::vector<LayerMemory> layers;
  ExpertCounts experts;
  bool rewinds_sequences = false;        // so each keeps a second recurrent state to return to
  std::string image_limit_flag;          // that makes images smaller, if any does
  std::vector<std::string> spare_parts;  // of names: what its checkpoints are known to store in vain

  int64_t layer_count() const { return std::ssize(layers); }
  bool is_recurrent() const {
    return std::ranges::any_of(layers, [](const LayerMemory& layer) { return !layer.state.empty(); });
  }
};

}  // namespace shoal
