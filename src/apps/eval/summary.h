#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "apps/eval/dataset.h"
#include "apps/eval/intervals.h"
#include "apps/runs/journal.h"

namespace shoal::eval {

// Of summary.json and results.h5.
inline constexpr int64_t kResultsFormatVersion = 1;

// What was run.
struct RunDescription {
  Task task;
  std::string model;  // as the user named it
  Origin origin;
  int64_t resumed = 0;
};

// A finished run in figures. It takes a few numbers per item.
struct Summary {
  struct Group {
    int64_t count = 0;
    std::vector<Estimate> estimates;
  };

  Summary(RunDescription description, const Dataset& dataset, const Journal& journal);

  std::string settings_json() const;
  std::string to_json() const;
  // Whether that text is this summary's, but for what was resumed.
  bool is_told_by(std::string_view json) const;
  // For a terminal.
  std::string to_table() const;

  RunDescription run;
  Metric metric;
  std::vector<std::string> figures;
  Group all;
  std::map<std::string, std::map<std::string, Group>> groups;  // by column and value

  int64_t failed = 0;
  int64_t truncated = 0;  // at max_tokens
  int64_t looped = 0;
  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  std::set<std::string> layouts;
  std::set<std::string> fallbacks;

  std::vector<Score> scores;                // by item
  std::vector<double> first_token_seconds;  // these two of those that succeeded
  std::vector<double> seconds;
};

}  // namespace shoal::eval
