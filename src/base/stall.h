#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>

namespace shoal {

// While one of these lives, its thread is expected to make progress. Progress is any use of the CPU, which
// computing, polling and paging all show, and a stopped thread or a read from a hung file system does not.
class ExpectProgress {
 public:
  // The two complete "no progress while", as in "reading" and a file's name. Both must outlive this object.
  explicit ExpectProgress(std::string_view activity, std::string_view subject = {});
  ExpectProgress(const ExpectProgress&) = delete;
  ExpectProgress& operator=(const ExpectProgress&) = delete;
  ~ExpectProgress();

  struct Stall {
    double seconds = 0;
    std::string activity;
  };

  // The longest stall in this process. One thread calls this at intervals, and passes the interval's length
  // rather than reading a clock, so that a job that was suspended as a whole has not stalled.
  static std::optional<Stall> find_stall(double interval_seconds);

 private:
  std::string_view activity_;
  std::string_view subject_;
  clockid_t cpu_clock_ = 0;
  int64_t cpu_nanoseconds_ = -1;  // at the last look
  double stalled_seconds_ = 0;
};

}  // namespace shoal
