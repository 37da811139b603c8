#pragma once

#include <cstdint>
#include <deque>
#include <map>

namespace shoal {

// How long recent steps took, by their number of rows.
class StepTimes {
 public:
  // A number of rows counts as measured once it has run `least_runs` times.
  explicit StepTimes(int64_t least_runs) : least_runs_(least_runs) {}

  void record(int64_t rows, double seconds);
  bool has_measured(int64_t rows) const { return measured_.contains(rows); }
  int64_t most_measured_rows() const { return measured_.empty() ? 0 : measured_.rbegin()->first; }
  // Interpolates between the measured sizes, and extrapolates above them. In doubt it errs low, so that a
  // size gets tried. It is 0 before any measurement.
  double seconds_for(int64_t rows) const;

 private:
  struct Runs {
    std::deque<double> seconds;  // the last few
    int64_t last_step = 0;
  };

  int64_t least_runs_;
  int64_t steps_ = 0;
  std::map<int64_t, Runs> runs_;
  // The least of each measured size's runs, since disturbances only ever add time.
  std::map<int64_t, double> measured_;
};

}  // namespace shoal
