#include "engine/state_pool.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace shoal {

StatePool::StatePool(int64_t slot_count, bool keeps_snapshots)
    : keeps_snapshots_(keeps_snapshots), blank_(slot_count) {
  std::iota(blank_.rbegin(), blank_.rend(), 0);
}

int64_t StatePool::longest_snapshot(std::span<const Symbol> symbols) const {
  size_t longest = 0;
  for (const Snapshot& snapshot : snapshots_) {
    const size_t length = snapshot.symbols.size();
    if (length > longest && length <= symbols.size() &&
        std::ranges::equal(snapshot.symbols, symbols.first(length))) {
      longest = length;
    }
  }
  return static_cast<int64_t>(longest);
}

std::list<StatePool::Snapshot>::iterator StatePool::find(std::span<const Symbol> symbols) {
  return std::ranges::find_if(snapshots_,
                              [&](const Snapshot& it) { return std::ranges::equal(it.symbols, symbols); });
}

// Most snapshots are never used. They do not push out those that are, until those take half the room.
int32_t StatePool::take_slot() {
  expect(free_slots() > 0, "a free slot of recurrent state");
  if (blank_.empty()) {
    const bool are_most_shared =
        2 * std::ranges::count(snapshots_, true, &Snapshot::is_shared) > std::ssize(snapshots_);
    const auto evicted = std::ranges::find(snapshots_, are_most_shared, &Snapshot::is_shared);
    blank_.push_back(evicted->slot);
    snapshots_.erase(evicted);
  }
  const int32_t slot = blank_.back();
  blank_.pop_back();
  return slot;
}

int32_t StatePool::claim(std::span<const Symbol> prefix) {
  if (prefix.empty()) return take_slot();
  const auto snapshot = find(prefix);
  expect(snapshot != snapshots_.end(), "a snapshot of the prefix");
  snapshot->is_shared = true;
  snapshots_.splice(snapshots_.end(), snapshots_, snapshot);
  return duplicate(snapshot->slot);
}

int32_t StatePool::duplicate(int32_t slot) {
  const int32_t taken = take_slot();
  // A snapshot may have given up its own slot.
  if (taken != slot) copy(slot, taken);
  return taken;
}

void StatePool::release(int32_t slot, std::span<const Symbol> symbols, bool is_shared) {
  if (!keeps_snapshots_ || symbols.empty() || find(symbols) != snapshots_.end()) {
    blank_.push_back(slot);
  } else {
    snapshots_.push_back({slot, {symbols.begin(), symbols.end()}, is_shared});
  }
}

}  // namespace shoal
