#pragma once

#include <cstdint>

// The largest values of EngineOptions' fields.

namespace shoal {

inline constexpr int kMaxThreads = 1 << 10;
inline constexpr int64_t kMaxBatch = 1 << 16;
inline constexpr int64_t kMaxGuesses = 63;
inline constexpr int64_t kMaxContext = 1 << 30;

}  // namespace shoal
