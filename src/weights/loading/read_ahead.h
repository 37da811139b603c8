#pragma once

#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "weights/loading/source.h"

namespace shoal {

// A thread that reads a rank's slices into the page cache, in the table's order and a bounded way ahead of
// the loader, so that the disk is busy while weights are being copied. It can hash them while they are there.
class ReadAhead {
 public:
  ReadAhead(const SliceSource& source, bool digests);

  void note_loaded(TensorId id);
  // After the load, waits for the sum of SliceSource::digest over all tensors.
  BlockSum finish_digest();

 private:
  BlockSum read(const std::stop_token& stop);

  const SliceSource& source_;
  bool digests_;
  std::vector<std::vector<FileRun>> runs_;  // by id
  std::mutex mutex_;
  std::condition_variable_any progressed_;
  int64_t lead_ = 0;  // bytes read, less those loaded
  bool is_loaded_ = false;
  std::future<BlockSum> digest_;
  std::jthread thread_;
};

}  // namespace shoal
