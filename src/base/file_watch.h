#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"

namespace shoal {

// What a file's status says of its contents. Any write changes it.
struct FileStamp {
  static FileStamp of(const struct stat& status);
  static FileStamp of(const File& file);
  // Absent unless there is a regular file.
  static std::optional<FileStamp> of(const Path& path);

  // Whether the file may have been written since `earlier`. Linking, unlinking and chmod are no writes.
  bool shows_write_since(const FileStamp& earlier) const;
  std::string to_text() const;

  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified = 0;  // nanoseconds; a program can set this back
  int64_t changed = 0;   // nanoseconds; no program can
  uint64_t links = 0;
  uint32_t mode = 0;
};

// A file that is read over a long time, and must stay as it was. Replacing it by renaming does no harm, since
// the open one lives on.
class WatchedFile {
 public:
  explicit WatchedFile(File file) : file_(std::move(file)), stamp_(FileStamp::of(file_)) {}

  const File& file() const { return file_; }
  const FileStamp& stamp() const { return stamp_; }
  // To be called after a read, whose bytes are then known to be the original ones. Safe to call from several
  // threads.
  void require_unchanged() const;
  std::string complaint(bool is_cut_short) const;

 private:
  File file_;
  FileStamp stamp_;
};

}  // namespace shoal
