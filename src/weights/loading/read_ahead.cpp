#include "weights/loading/read_ahead.h"

#include <algorithm>

#include "base/error.h"

namespace shoal {
namespace {

constexpr int64_t kRunBytes = int64_t{16} << 20;
constexpr int64_t kMaxLeadBytes = int64_t{1} << 30;

// Filling a mapping reads in huge pages, and several times as far ahead as `prefetch`. That then finds
// nothing to do, except on kernels before 5.14.
void read_into_cache(const FileRun& run) try {
  Memory::map(*run.file, run.bytes);
  run.file->prefetch(run.bytes.begin, run.bytes.size());
} catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the loader meets it too, and reports it
}

}  // namespace

ReadAhead::ReadAhead(const SliceSource& source, bool digests)
    : source_(source), digests_(digests), runs_(source.share().table.size()) {
  const RankShard& share = source.share();
  for (TensorId id = 0; id < std::ssize(share.table); ++id) {
    if (!share.holds(id) || share.table[id].is_held_as_floats()) continue;
    for (const auto& [file, bytes] : source.runs(id)) {
      for (int64_t run = 0; run < ceil_div(bytes.size(), kRunBytes); ++run) {
        runs_[id].push_back({file, nth_run(run, kRunBytes, bytes.size()).shifted(bytes.begin)});
      }
    }
    // Ranks that slice columns need the same bytes. Each starts elsewhere, or all would wait for one read.
    const int64_t first = deal(std::ssize(runs_[id]), share.shard.count, share.shard.index).begin;
    std::ranges::rotate(runs_[id], runs_[id].begin() + first);
  }
  std::packaged_task<BlockSum(std::stop_token)> task(
      [this](const std::stop_token& stop) { return read(stop); });
  digest_ = task.get_future();
  thread_ = std::jthread(std::move(task));
}

void ReadAhead::note_loaded(TensorId id) {
  const std::lock_guard lock(mutex_);
  for (const FileRun& run : runs_[id]) lead_ -= run.bytes.size();
  progressed_.notify_one();
}

BlockSum ReadAhead::finish_digest() {
  {
    const std::lock_guard lock(mutex_);
    is_loaded_ = true;
  }
  progressed_.notify_one();
  // Waking now and then shows that this thread has not stalled.
  while (digest_.wait_for(std::chrono::seconds(1)) != std::future_status::ready) continue;
  return digest_.get();
}

BlockSum ReadAhead::read(const std::stop_token& stop) {
  BlockSum sum;
  for (TensorId id = 0; id < std::ssize(runs_) && !stop.stop_requested(); ++id) {
    for (const FileRun& run : runs_[id]) {
      std::unique_lock lock(mutex_);
      progressed_.wait(lock, stop, [&] { return lead_ < kMaxLeadBytes || is_loaded_; });
      if (stop.stop_requested()) return sum;
      lead_ += run.bytes.size();
      lock.unlock();
      read_into_cache(run);
    }
    if (digests_) sum += source_.digest(id);
  }
  return sum;
}

}  // namespace shoal
