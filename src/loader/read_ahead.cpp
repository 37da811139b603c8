#include "loader/read_ahead.h"

#include "core/error.h"
#include "core/memory.h"

namespace shoal {
namespace {

constexpr int64_t kRunBytes = int64_t{32} << 20;
constexpr int64_t kMaxLeadBytes = int64_t{1} << 30;

// A slice of columns touches nearly every page of its rows.
Range bytes_of_rows(const StoredTensor& stored, int64_t row_count, Range rows) {
  const int64_t row_bytes = stored.header.bytes.size() / row_count;
  return Range{rows.begin * row_bytes, rows.end * row_bytes}.shifted(stored.header.bytes.begin);
}

}  // namespace

ReadAhead::ReadAhead(const Checkpoint& checkpoint, const TensorTable& table, const Stage& stage,
                     const Shard& shard)
    : tensor_bytes_(table.size()) {
  for (size_t id = 0; id < table.size(); ++id) {
    const Slice slice = slice_of(table[id], shard);
    if (!table[id].site.is_in(stage) || slice.empty()) continue;
    const StoredTensor stored = checkpoint.at(table[id].name);
    for (const Range& rows : slice.rows) {
      const Range bytes = bytes_of_rows(stored, table[id].shape.front(), rows);
      tensor_bytes_[id] += bytes.size();
      for (int64_t run = 0; run < ceil_div(bytes.size(), kRunBytes); ++run) {
        runs_.push_back({stored.file, nth_run(run, kRunBytes, bytes.size()).shifted(bytes.begin)});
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
  for (const Run& run : runs_) {
    std::unique_lock lock(mutex_);
    progressed_.wait(lock, stop, [&] { return lead_ < kMaxLeadBytes; });
    if (stop.stop_requested()) return;
    lead_ += run.bytes.size();
    lock.unlock();
    try {
      Memory::map(*run.file, run.bytes);
    } catch (const InputError&) {
      return;  // the loader will meet the same fault, and report it
    }
  }
}

}  // namespace shoal
