#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <utility>
#include <vector>

#include "engine/page_pool.h"

namespace shoal {

// The slots of a replica's recurrent state. A state cannot be rewound, so the prefix cache can resume only
// where there is a snapshot. Snapshots stay in the slots that no sequence holds, until their room is needed.
class StatePool {
 public:
  StatePool(int64_t slot_count, bool keeps_snapshots);

  // Those that no sequence holds.
  int64_t free_slots() const { return std::ssize(blank_) + std::ssize(snapshots_); }
  // The length of the longest prefix that has a snapshot; else 0.
  int64_t longest_snapshot(std::span<const Symbol> symbols) const;

  // A slot that starts as the snapshot of `prefix`, unless that is empty.
  int32_t claim(std::span<const Symbol> prefix);
  int32_t duplicate(int32_t slot);
  void copy(int32_t from, int32_t to) { copies_.push_back({from, to}); }
  // The slot stays as a snapshot of `symbols`, if there are any. One that `is_shared` outlasts the others.
  void release(int32_t slot, std::span<const Symbol> symbols = {}, bool is_shared = false);

  // What the next step must do first.
  std::vector<CacheCopy> take_copies() { return std::exchange(copies_, {}); }

 private:
  struct Snapshot {
    int32_t slot = 0;
    std::vector<Symbol> symbols;
    bool is_shared = false;
  };

  std::list<Snapshot>::iterator find(std::span<const Symbol> symbols);
  int32_t take_slot();

  bool keeps_snapshots_;
  std::vector<int32_t> blank_;
  std::list<Snapshot> snapshots_;  // longest unused first
  std::vector<CacheCopy> copies_;
};

}  // namespace shoal
