#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "loader/source.h"

namespace shoal {

// A thread that reads a rank's slices into the page cache, in the table's order and a bounded way ahead of
// the loader, so that the disk is busy while weights are being copied.
class ReadAhead {
 public:
  explicit ReadAhead(const SliceSource& source);

  void note_loaded(TensorId id);

 private:
  void read(const std::stop_token& stop);

  std::vector<FileRun> runs_;
  std::vector<int64_t> tensor_bytes_;  // by id
  std::mutex mutex_;
  std::condition_variable_any progressed_;
  int64_t lead_ = 0;  // bytes read, less those loaded
  std::jthread thread_;
};

}  // namespace shoal
