#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define SHOAL_HOST_DEVICE __host__ __device__
#else
#define SHOAL_HOST_DEVICE
#endif

namespace shoal {

// Random bits as a pure function of a key and a counter (the SplitMix64 sequence), so that no result depends
// on the rank, thread or batch that asks.
constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + ((counter + 1) * 0x9E3779B97F4A7C15);
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// gumbel_noise never exceeds this.
inline constexpr float kMaxGumbelNoise = 23;

// The 32 bits that decide a token's noise, which rises with them.
constexpr uint32_t noise_bits(uint64_t key, int32_t token) {
  return static_cast<uint32_t>(random_bits(key, token) >> 32);
}

// The token with the highest logit plus this noise is a sample from the softmax. A maximum can be taken over
// vocabulary shares in any order, which a cumulative sum cannot.
SHOAL_HOST_DEVICE inline float gumbel_noise(uint64_t key, int32_t token) {
  const double uniform = (static_cast<double>(noise_bits(key, token)) + 0.5) * 0x1p-32;
  return -std::log(static_cast<float>(-std::log(uniform)));
}

}  // namespace shoal
