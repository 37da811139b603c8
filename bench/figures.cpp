#include "figures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/statistics.h"
#include "cluster/backends/cuda_library.h"

namespace shoal::bench {

bool is_rehearsal() {
  const char* library = std::getenv(kCudaLibraryVariable);
  return library != nullptr && std::string_view(library).ends_with("_emulated.so");
}

std::string figure(double value, int decimals) {
  return is_rehearsal() ? "-" : fmt::format("{:.{}f}", value, decimals);
}

double median(std::vector<double> values) { return quantile(values, 0.5); }

void print_row(std::string_view label, const std::vector<double>& values, std::optional<double> target) {
  const auto [least, most] = std::ranges::minmax(values);
  fmt::print("{:<30}{:>9}   ({} to {})", label, figure(median(values), 2), figure(least, 2), figure(most, 2));
  if (target && !is_rehearsal()) {
    fmt::print("   target {}: {}", *target, median(values) >= *target ? "met" : "MISSED");
  }
  fmt::print("\n");
}

}  // namespace shoal::bench
