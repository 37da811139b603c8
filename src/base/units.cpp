#include "base/units.h"

#include <cctype>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace shoal {
namespace {

constexpr std::string_view kPrefixes = "KMGTP";

// Bytes per upper-case `unit`; 0 if it is none.
double unit_size(std::string_view unit) {
  if (unit.empty() || unit == "B") return 1;
  const size_t prefix = kPrefixes.find(unit.front());
  if (prefix == std::string_view::npos) return 0;
  unit.remove_prefix(1);
  if (unit == "B") return std::pow(1000, prefix + 1);
  return unit.empty() || unit == "I" || unit == "IB" ? std::pow(1024, prefix + 1) : 0;
}

}  // namespace

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; amount >= 1024 && prefix + 1 < kPrefixes.size(); ++prefix) amount /= 1024;
  return fmt::format("{:.2f} {}iB", amount, kPrefixes[prefix]);
}

int64_t parse_bytes(std::string_view text) {
  double amount = 0;
  const char* unit_start = std::from_chars(text.begin(), text.end(), amount).ptr;
  std::string unit;
  for (const char c : std::string_view(unit_start, text.end())) {
    if (c != ' ') unit += static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }
  const double bytes = amount * unit_size(unit);
  if (std::isnan(bytes) || bytes < 1 || bytes > 0x1p60) {
    fail("'{}' is not a size such as 24GiB or 80GB", text);
  }
  return std::llround(bytes);
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace shoal
