#include "apps/cli/pending_folder.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "base/log.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

std::atomic<bool> is_told_to_stop = false;

void catch_stop_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // nohup has its reasons.
    if (std::signal(number, [](int /*signal*/) { is_told_to_stop = true; }) == SIG_IGN) {
      std::signal(number, SIG_IGN);
    }
  }
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes then fails the write, as a full disk does
}

}  // namespace

PendingFolder::PendingFolder(Job& job, const Path& name)
    : job_(job), final_(fs::weakly_canonical(fs::absolute(name) / "").lexically_normal()) {
  if (!final_.has_filename()) final_ = final_.parent_path();
  if (fs::exists(final_) && !(fs::is_directory(final_) && fs::is_empty(final_))) {
    fail("{}: exists and is not an empty folder; choose another --output", name.string());
  }
  path_ = fmt::format("{}.partial-{}", final_.string(), getpid());
  catch_stop_signals();
  job.wait_for_drains();
  if (std::error_code error; !fs::create_directories(path_, error)) {
    fail("{}: cannot create: {}", path_.string(), error ? error.message() : "it exists");
  }
}

void PendingFolder::expect_bytes(int64_t bytes) {
  total_bytes_ = bytes;
  if (const auto room = static_cast<int64_t>(fs::space(path_).available); room < bytes) {
    fail("{}: the weights need {}, but the disk has {} free", final_.string(), format_bytes(bytes),
         format_bytes(room));
  }
}

PendingFolder::~PendingFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

WriteProgress PendingFolder::progress() {
  return [this](int64_t bytes) {
    constexpr double kSecondsBetweenLines = 10;
    if (is_told_to_stop || job_.is_draining()) {
      throw Interruption(fmt::format("stopped by a signal; {} was not written", final_.string()));
    }
    written_bytes_ += bytes;
    if (since_line_.seconds() < kSecondsBetweenLines) return;
    since_line_ = {};
    log_info("written {} of {}", format_bytes(written_bytes_), format_bytes(total_bytes_));
  };
}

void PendingFolder::publish() const {
  std::error_code error;
  fs::rename(path_, final_, error);
  if (error) {
    fail("{}: cannot be replaced: {}; choose a new folder as --output", final_.string(), error.message());
  }
}

}  // namespace shoal::cli
