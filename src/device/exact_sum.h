#pragma once

#include <cstdint>

// Sums whose bits do not depend on the order of their terms, for --reproducible.
//
// Each term is rounded to a multiple of 2^-28. Doubles add such numbers without rounding, so long as terms
// stay below 2^23 and their magnitudes add up to less than 2^25. NaN and infinity pass through.

namespace shoal {

// Adding this and taking it off again does the rounding.
inline constexpr double kGridShift = 0x1.8p24;

constexpr double on_grid(double term) { return (term + kGridShift) - kGridShift; }

// Rows whose sums are held at once, which bounds their workspace.
inline constexpr int64_t kExactRows = 256;

}  // namespace shoal
