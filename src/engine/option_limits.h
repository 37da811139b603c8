#pragma once

#include <cstdint>

// Limits on EngineOptions' fields, for the flags and the library alike.

namespace shoal {

inline constexpr int kMaxThreads = 1 << 10;
inline constexpr int64_t kMaxBatch = 1 << 16;
inline constexpr int64_t kMaxDraftTokens = 63;
inline constexpr int64_t kMaxContext = 1 << 30;
inline constexpr double kLeastGpuMemoryPart = 0.01;

}  // namespace shoal
