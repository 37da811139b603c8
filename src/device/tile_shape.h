#pragma once

// The tiles in which a GPU holds quantized weights, as far as the plan must know them to count their bytes.

namespace shoal {

inline constexpr int kTileRows = 16;
inline constexpr int kTileHeaderBytes = 24;

}  // namespace shoal
