#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "apps/eval/results/summary.h"

namespace shoal::eval {

// What a suite says of one of its tasks, besides how to run it.
struct SuiteEntry {
  std::string name;  // of its folder
  std::string title;
  std::optional<std::string> figure;        // in place of the metric's own
  std::map<std::string, double> published;  // by who reached it; shares are fractions
  std::optional<int64_t> published_items;
  std::vector<std::string> caveats;  // why a score cannot be compared with those
  std::string note;
};

// The scores of a suite's tasks, beside the published ones.
struct SuiteTable {
  struct Row {
    bool is_comparable() const { return score && !entry.published.empty() && entry.caveats.empty(); }

    SuiteEntry entry;
    int64_t count = 0;  // of items, or for the average of tasks; 0 if it did not run
    int64_t failed = 0;
    Metric metric = Metric::none;
    std::string figure;
    std::optional<Estimate> score;
  };

  void add(SuiteEntry entry, const Summary& summary);
  void add_absent(SuiteEntry entry) { rows.push_back({std::move(entry)}); }

  // Of the tasks that scored from 0 to 1, if any did.
  std::optional<Row> average() const;
  std::string to_json() const;

  std::string title;
  std::string model;
  std::vector<Row> rows;
  std::set<std::string> hardware;
};

}  // namespace shoal::eval
