#include "engine/weight_watch.h"

#include <sys/stat.h>
#include <unistd.h>

#include <atomic>

#include "base/error.h"

namespace shoal {
namespace {

std::atomic<const WeightWatch*> current_watch = nullptr;

[[noreturn]] void leave_with(std::string_view line, int exit_code) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
  _exit(exit_code);
}

}  // namespace

WeightWatch::WeightWatch(const std::vector<const File*>& files) {
  for (const File* file : files) {
    files_.emplace_back(file->duplicate());
    cut_messages_.push_back(
        fmt::format("shoal: error: {}\n", files_.back().complaint(/*is_cut_short=*/true)));
  }
  current_watch = this;
  struct sigaction action = {};
  action.sa_handler = report_bus_error;
  sigaction(SIGBUS, &action, &earlier_handler_);
}

WeightWatch::~WeightWatch() {
  sigaction(SIGBUS, &earlier_handler_, nullptr);
  current_watch = nullptr;
}

void WeightWatch::require_unchanged() const {
  for (const WatchedFile& file : files_) file.require_unchanged();
}

void WeightWatch::report_bus_error(int /*signal*/) {
  // Several threads may fault at once.
  static std::atomic_flag has_begun;
  while (has_begun.test_and_set()) pause();
  const WeightWatch& watch = *current_watch.load();
  for (size_t i = 0; i < watch.files_.size(); ++i) {
    const WatchedFile& watched = watch.files_[i];
    // A file that is being copied over may have grown again already.
    struct stat status = {};
    if (fstat(watched.file().descriptor(), &status) == 0 &&
        FileStamp::of(status).shows_write_since(watched.stamp())) {
      leave_with(watch.cut_messages_[i], kExitBadInput);
    }
  }
  leave_with(
      "shoal: error: a mapped file cannot be read; its file system may have failed, or /dev/shm may be "
      "full\n",
      kExitStoppedEarly);
}

}  // namespace shoal
