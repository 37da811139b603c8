#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::bench {

// Whether the CUDA library is the tests' emulation. Benchmarks then run small, to show that they run at all.
bool is_rehearsal();
// A measured figure. A rehearsal has none, and gives a dash.
std::string figure(double value, int decimals);

double median(std::vector<double> values);
// The median and range of several rounds, and whether the median reaches the target.
void print_row(std::string_view label, const std::vector<double>& values,
               std::optional<double> target = std::nullopt);

}  // namespace shoal::bench
