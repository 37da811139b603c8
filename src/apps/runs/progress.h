#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "base/units.h"

namespace shoal {

// Shows how far a run is: as a bar on a terminal, else as a plain line now and then.
class Progress {
 public:
  struct Counts {
    int64_t items = 0;  // finished in this run
    int64_t failed = 0;
    int64_t prompt_tokens = 0;
    int64_t cached_tokens = 0;
    int64_t generated_tokens = 0;
  };

  // `total` includes the `resumed`. A bar would garble results that go to the same terminal.
  Progress(std::optional<int64_t> total, int64_t resumed, bool may_draw);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // To be called several times a second.
  void update(const Counts& counts);

 private:
  struct Mark {
    double seconds = 0;
    Counts counts;
  };

  std::string describe(const Mark& now) const;

  std::optional<int64_t> total_;
  int64_t resumed_;
  bool draws_;
  Stopwatch clock_;
  Mark shown_;
  std::deque<Mark> recent_ = {Mark()};  // rates are taken since the first
};

}  // namespace shoal
