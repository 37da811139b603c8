#include "engine/load_progress.h"

#include "base/log.h"

namespace shoal {
namespace {

double gigabytes_per_second(int64_t bytes, double seconds) {
  return static_cast<double>(bytes) / 1e9 / seconds;
}

}  // namespace

void LoadProgress::add(int64_t bytes) {
  constexpr double kSecondsBetweenLines = 3;
  loaded_bytes_ += bytes;
  if (since_line_.seconds() < kSecondsBetweenLines) return;
  since_line_ = {};
  log_info("loading: rank 0 has {} of {}, at {:.2f} GB/s", format_bytes(loaded_bytes_),
           format_bytes(total_bytes_), gigabytes_per_second(loaded_bytes_, since_start_.seconds()));
}

void LoadProgress::conclude(int64_t job_bytes) const {
  const double seconds = since_start_.seconds();
  log_info("loaded {} of weights in {:.2f} s ({:.2f} GB/s)", format_bytes(job_bytes), seconds,
           gigabytes_per_second(job_bytes, seconds));
}

}  // namespace shoal
