#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>

namespace shoal {

// What a GPU can do without, at a cost in speed. The more special ones come first.
enum class FastPath : uint8_t {
  dependent_launch,
  pipelined_weights,
  tuned_variants,
  fused_gate,
  fused_rotation,
  fused_bias,
  multiply_experts,
  multiply_many,
  multiply_vector,
  multiply_few,
  flash_attention,
  wide_accesses,
  cublas,
  cuda_graphs,
};
inline constexpr size_t kFastPathCount = static_cast<size_t>(FastPath::cuda_graphs) + 1;

class FastPaths {
 public:
  FastPaths() = default;
  FastPaths(std::initializer_list<FastPath> paths) {
    for (const FastPath path : paths) set(path);
  }

  bool has(FastPath path) const { return bits_[static_cast<size_t>(path)]; }
  bool empty() const { return bits_.none(); }
  void set(FastPath path, bool is_member = true) { bits_[static_cast<size_t>(path)] = is_member; }
  void add(const FastPaths& others) { bits_ |= others.bits_; }

 private:
  std::bitset<kFastPathCount> bits_;
};

// The most tokens that one launch of multiply_few takes.
inline constexpr int kMaxFusedTokens = 64;
// Token counts up to each of these share a variant. Beyond the last, weights are always expanded.
inline constexpr std::array<int64_t, 12> kTokenClasses = {1,   8,   16,  32,  64,  128,
                                                          192, 256, 384, 512, 768, 1024};

// A way to multiply a quantized matrix.
struct MatmulVariant {
  enum Kernel : uint8_t {
    vector,
    few,  // of more than kMaxFusedTokens, each run takes its own class's variant
    pipelined,
    many,
    expanded,
  };

  // Expanding moves eight times the bytes of one fused pass, so a few passes are the safer guess.
  static constexpr MatmulVariant usual(int64_t tokens, bool has_many) {
    if (tokens == 1) return {vector};
    if (has_many && tokens > 16 && tokens <= kTokenClasses.back()) return {many};
    return {tokens <= int64_t{2} * kMaxFusedTokens ? few : expanded};
  }
  bool operator==(const MatmulVariant&) const = default;

  Kernel kernel = few;
  int waves = 1;  // the inputs are split until the thread blocks would fill the GPU this often
};

inline constexpr int kMaxAttentionSplits = 32;

// How a GPU's operations pick their kernels.
struct KernelChoices {
  FastPaths banned;

  // The rest is tuned.
  std::map<std::array<int64_t, 3>, MatmulVariant> matmuls;  // by outputs, inputs and token class
  bool launches_early = false;                              // by programmatic dependent launch
  int max_attention_splits = kMaxAttentionSplits;
};

}  // namespace shoal
