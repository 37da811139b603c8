#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace shoal {

// "19.75 GiB"
std::string format_bytes(int64_t bytes);
// Reads "24GiB", "1.5 TB" or "4096". As in SLURM, a bare K, M, G or T is binary.
int64_t parse_bytes(std::string_view text);
// "45 s", "12 min 5 s", "3 h 20 min"
std::string format_duration(double seconds);
// "1 rank", "2 ranks"
std::string counted(int64_t count, std::string_view noun);

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace shoal
