#pragma once

#include <cstdint>
#include <limits>

#include "device/paged_batch.h"
#include "device/tensor.h"

// Plain descriptions of what the device's operations work on. Pointers are to device memory.

namespace shoal {

inline constexpr int64_t kMaxHeadSize = 512;

struct Normalization {
  enum Kind : uint8_t { rms, layer };

  Kind kind = rms;
  int64_t width = 0;  // a row is normalised in runs of this many values: all of it, or head by head
  float epsilon = 0;
  const float* weight = nullptr;
  const float* bias = nullptr;  // optional
};

enum class Activation : uint8_t { silu, gelu, gelu_tanh, quick_gelu, sigmoid };

// What happens to a gate and its value before they meet. NaN passes through.
struct GateClamp {
  constexpr bool is_present() const { return limit < std::numeric_limits<float>::infinity() || offset != 0; }
  constexpr float of_gate(float gate) const { return gate > limit ? limit : gate; }
  constexpr float of_value(float value) const { return (value < -limit ? -limit : of_gate(value)) + offset; }

  float limit = std::numeric_limits<float>::infinity();
  float offset = 0;
};

// value * activation(gate)
struct Gating {
  Activation activation = Activation::silu;
  GateClamp clamp;
};

// For each pair of values that turns together.
struct RotaryTable {
  constexpr float angle_of(int64_t pair, const RotaryPosition& position) const {
    const bool is_long = long_frequencies != nullptr && position[2] == kInLongSequence;
    return static_cast<float>(position[axes[pair]]) * (is_long ? long_frequencies : frequencies)[pair];
  }

  const float* frequencies = nullptr;  // radians per position
  const int32_t* axes = nullptr;       // which part of a RotaryPosition it follows
  float amplitude = 1;
  const float* long_frequencies = nullptr;  // optional
};

// Which of n values pair up: i with i + n / 2, or 2i with 2i + 1.
enum class Pairing : uint8_t { halves, neighbours };

// A rank's attention heads.
struct Heads {
  int64_t query_count = 0;
  int64_t kv_count = 0;
  int64_t size = 0;
  int64_t group = 1;           // query heads per key/value head in the whole model
  int64_t first_in_group = 0;  // the rank's shard may start in the middle of a group
  float score_scale = 1;
  const float* sinks = nullptr;  // optional, with a cache: for each query head, a score that has no value

  // The rank's query heads that read its key/value head `kv`.
  constexpr Range readers_of(int64_t kv) const {
    return {std::max<int64_t>((kv * group) - first_in_group, 0),
            std::min(((kv + 1) * group) - first_in_group, query_count)};
  }
};

struct QueryKeyValue {
  // The parts of a fused projection's output.
  static QueryKeyValue split(const Heads& heads, Tensor fused) {
    const int64_t first_key = heads.query_count * heads.size;
    const int64_t first_value = first_key + (heads.kv_count * heads.size);
    return {fused.column_range({0, first_key}), fused.column_range({first_key, first_value}),
            fused.column_range({first_value, fused.cols})};
  }

  Tensor queries;
  Tensor keys;
  Tensor values;
};

// One layer's pages. Each holds keys and values of kPageTokens tokens for all of the rank's key/value heads,
// in an order of the device's choosing.
struct KvCache {
  void* pages = nullptr;
  DType dtype = DType::f32;
};

// Each channel over its own last `taps` tokens, and then SiLU.
struct Convolution {
  int64_t taps = 0;
  const float* weights = nullptr;  // [tap][channel], the oldest token's first
};

inline constexpr int64_t kMaxConvolutionTaps = 32;
inline constexpr int64_t kMaxDeltaHeadSize = 256;
// Under the root, when the delta rule scales a query or key to length one.
inline constexpr float kDeltaEpsilon = 1e-6F;

// A rank's heads of the gated delta rule. Each value head has a state S of [key_size][value_size], and each
// token does S *= decay; S += k (beta (v - S'k))'; output = S'q / sqrt(key_size).
struct DeltaHeads {
  int64_t key_count = 0;
  int64_t group = 1;  // value heads per key head
  int64_t key_size = 0;
  int64_t value_size = 0;
  // For each value head: decay = exp(-exp(log_rate) * softplus(logit + bias)).
  const float* log_rates = nullptr;
  const float* decay_biases = nullptr;

  constexpr int64_t value_count() const { return key_count * group; }
};

struct DeltaInputs {
  Tensor queries;  // these two are not yet of length one
  Tensor keys;
  Tensor values;
  Tensor beta_logits;  // these two have a column for each value head
  Tensor decay_logits;
};

// A step's new tokens, before they are rotated and cached.
struct NewTokens {
  QueryKeyValue projected;
  Tensor angles;
  const int32_t* slots = nullptr;
};

}  // namespace shoal
