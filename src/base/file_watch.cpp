#include "base/file_watch.h"

#include "base/error.h"
#include "base/stall.h"

namespace shoal {

FileStamp FileStamp::of(const struct stat& status) {
  const auto nanoseconds = [](const timespec& time) { return (time.tv_sec * 1'000'000'000) + time.tv_nsec; };
  return {status.st_ino,   status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim),
          status.st_nlink, status.st_mode};
}

FileStamp FileStamp::of(const File& file) {
  const ExpectProgress reading("reading", file.name());
  struct stat status = {};
  if (fstat(file.descriptor(), &status) != 0) fail("{}: {}", file.name(), system_error_text());
  return of(status);
}

std::optional<FileStamp> FileStamp::of(const Path& path) {
  const ExpectProgress reading("reading", path.native());
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return of(status);
}

bool FileStamp::shows_write_since(const FileStamp& earlier) const {
  const bool is_explained = links != earlier.links || mode != earlier.mode;
  return size != earlier.size || modified != earlier.modified ||
         (changed != earlier.changed && !is_explained);
}

std::string FileStamp::to_text() const { return fmt::format("{} {} {} {}", inode, size, modified, changed); }

void WatchedFile::require_unchanged() const {
  const FileStamp now = FileStamp::of(file_);
  if (S_ISREG(now.mode) && now.shows_write_since(stamp_)) throw InputError(complaint(now.size < stamp_.size));
}

std::string WatchedFile::complaint(bool is_cut_short) const {
  return fmt::format(
      "{}: was {} during the run; no result rests on that, so restore the file and run the same command "
      "again",
      file_.name(), is_cut_short ? "cut short" : "changed");
}

}  // namespace shoal
