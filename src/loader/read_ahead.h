#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "core/tensor_table.h"

namespace shoal {

// A thread that reads a rank's slices into the page cache, in the table's order and a bounded way ahead of
// the loader, so that the disk is busy while weights are being copied.
class ReadAhead {
 public:
  ReadAhead(const Checkpoint& checkpoint, const TensorTable& table, const Stage& stage, const Shard& shard);

  void note_loaded(TensorId id);

 private:
  struct Run {
    const File* file;
    Range bytes;
  };

  void read(const std::stop_token& stop);

  std::vector<Run> runs_;
  std::vector<int64_t> tensor_bytes_;  // by id
  std::mutex mutex_;
  std::condition_variable_any progressed_;
  int64_t lead_ = 0;  // bytes read, less those loaded
  std::jthread thread_;
};

}  // namespace shoal
