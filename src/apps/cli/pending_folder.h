#pragma once

#include <cstdint>

#include "base/units.h"
#include "cluster/job.h"
#include "weights/safetensors_writer.h"

namespace shoal::cli {

// A checkpoint folder that appears under its name only when complete. It is removed if that never happens,
// even after SIGINT, SIGTERM, SIGHUP or a drain.
class PendingFolder {
 public:
  // Throws unless `name` is new or empty.
  PendingFolder(Job& job, const Path& name);
  PendingFolder(const PendingFolder&) = delete;
  PendingFolder& operator=(const PendingFolder&) = delete;
  ~PendingFolder();

  const Path& path() const { return path_; }
  // Throws unless its disk has room for them.
  void expect_bytes(int64_t bytes);
  // Logs every few seconds, and throws after a signal.
  WriteProgress progress();
  void publish() const;

 private:
  const Job& job_;
  Path final_;
  Path path_;
  int64_t total_bytes_ = 0;
  int64_t written_bytes_ = 0;
  Stopwatch since_line_;
};

}  // namespace shoal::cli
