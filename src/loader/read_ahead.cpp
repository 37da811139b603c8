#include "loader/read_ahead.h"

namespace shoal {
namespace {

constexpr int64_t kRunBytes = int64_t{32} << 20;
constexpr int64_t kMaxLeadBytes = int64_t{1} << 30;

}  // namespace

ReadAhead::ReadAhead(const SliceSource& source) : tensor_bytes_(source.share().table.size()) {
  const RankShare& share = source.share();
  for (TensorId id = 0; id < std::ssize(share.table); ++id) {
    if (!share.holds(id) || share.table[id].is_held_as_floats()) continue;
    for (const auto& [file, bytes] : source.runs(id)) {
      tensor_bytes_[id] += bytes.size();
      for (int64_t run = 0; run < ceil_div(bytes.size(), kRunBytes); ++run) {
        runs_.push_back({file, nth_run(run, kRunBytes, bytes.size()).shifted(bytes.begin)});
      }
    }
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { read(stop); });
}

void ReadAhead::note_loaded(TensorId id) {
  const std::lock_guard lock(mutex_);
  lead_ -= tensor_bytes_[id];
  progressed_.notify_one();
}

void ReadAhead::read(const std::stop_token& stop) {
  for (const FileRun& run : runs_) {
    std::unique_lock lock(mutex_);
    progressed_.wait(lock, stop, [&] { return lead_ < kMaxLeadBytes; });
    if (stop.stop_requested()) return;
    lead_ += run.bytes.size();
    lock.unlock();
    run.file->prefetch(run.bytes.begin, run.bytes.size());
  }
}

}  // namespace shoal
