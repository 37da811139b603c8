#include "base/stall.h"

#include <fmt/format.h>
#include <pthread.h>

#include <mutex>
#include <utility>
#include <vector>

namespace shoal {
namespace {

struct Expectations {
  std::mutex mutex;
  std::vector<ExpectProgress*> all;  // a thread's inner ones follow its outer ones
};

// It is never destroyed, since the monitor's thread may outlive `main`.
Expectations& expectations() {
  static auto* const instance = new Expectations;
  return *instance;
}

}  // namespace

ExpectProgress::ExpectProgress(std::string_view activity, std::string_view subject)
    : activity_(activity), subject_(subject) {
  pthread_getcpuclockid(pthread_self(), &cpu_clock_);
  const std::lock_guard lock(expectations().mutex);
  expectations().all.push_back(this);
}

ExpectProgress::~ExpectProgress() {
  const std::lock_guard lock(expectations().mutex);
  std::erase(expectations().all, this);
}

std::optional<ExpectProgress::Stall> ExpectProgress::find_stall(double interval_seconds) {
  const std::lock_guard lock(expectations().mutex);
  const ExpectProgress* longest = nullptr;
  for (ExpectProgress* it : expectations().all) {
    timespec used = {};
    clock_gettime(it->cpu_clock_, &used);
    const int64_t nanoseconds = (used.tv_sec * 1'000'000'000) + used.tv_nsec;
    const bool has_moved = std::exchange(it->cpu_nanoseconds_, nanoseconds) != nanoseconds;
    it->stalled_seconds_ = has_moved ? 0 : it->stalled_seconds_ + interval_seconds;
    if (!has_moved && (longest == nullptr || it->stalled_seconds_ >= longest->stalled_seconds_)) longest = it;
  }
  if (longest == nullptr) return std::nullopt;
  return Stall{
      longest->stalled_seconds_,
      fmt::format("{}{}{}", longest->activity_, longest->subject_.empty() ? "" : " ", longest->subject_)};
}

}  // namespace shoal
