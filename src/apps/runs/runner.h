#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "apps/runs/progress.h"
#include "engine/session.h"

namespace shoal {

// What became of an item.
struct Outcome {
  std::optional<std::string> error;  // if preparing it or any of its requests failed
  std::vector<Result> results;       // one for each request
  double first_token_seconds = 0;    // both since it reached the scheduler
  double seconds = 0;
};

// A unit of work that counts once, however many requests it takes.
struct BatchItem {
  // Runs beside other items' on some thread. An InputError fails this item alone.
  std::function<std::vector<PreparedRequest>()> prepare;
  // Runs on one thread for all items, in the order in which they end. Returns whether it succeeded.
  std::function<bool(Outcome)> finish;
};

// The items that are left to do. No two calls of `next` overlap.
class Batch {
 public:
  virtual ~Batch() = default;

  // Absent at the end, or if none comes in time.
  virtual std::optional<BatchItem> next(std::chrono::milliseconds patience) = 0;
  virtual bool is_at_end() const = 0;
  // About once a second and at the end, on the thread of `finish`.
  virtual void save() = 0;
};

struct BatchTotals : Progress::Counts {
  bool is_complete = false;  // false after a drain
};

// Keeps the ranks busy with a batch, from the coordinator's thread. Other threads prepare a bounded number of
// items ahead and finish those that are done, so no step waits for a decoder or a disk. After a drain it
// starts no more items, and gives the rest up when that is overdue. It logs the totals.
BatchTotals run_batch(Batch& batch, Job& job, const Plan& plan, Coordinator& coordinator, Progress& progress);

[[noreturn]] void throw_drained();

}  // namespace shoal
