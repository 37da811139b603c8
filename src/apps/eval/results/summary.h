#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "apps/eval/data/dataset.h"
#include "apps/eval/results/finished_item.h"
#include "apps/eval/scoring/intervals.h"
#include "apps/runs/journal.h"

namespace shoal::eval {

// Of summary.json and results.h5.
inline constexpr int64_t kResultsFormatVersion = 1;

inline constexpr const char* kDataDigest = "the data";

// What was run.
struct RunDescription {
  Task task;
  std::string model;  // these two as the user named them
  Path folder;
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

  // The model, the data, the settings that runs are usually known by, and what tells it from any other run.
  std::string title() const;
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
  int64_t truncated = 0;  // these four count outputs; this one those cut at max_tokens
  int64_t looped = 0;
  int64_t empty = 0;
  int64_t unreadable = 0;
  int64_t prompt_tokens = 0;
  int64_t completion_tokens = 0;
  int64_t first_sample_tokens = 0;
  std::set<std::string> hardware;
  std::set<std::string> layouts;
  std::set<std::string> fallbacks;

  std::vector<float> item_scores;           // in the metric's own figure
  std::vector<double> first_token_seconds;  // these two of the items that succeeded, sorted
  std::vector<double> seconds;

 private:
  void count(const FinishedItem& item);
};

}  // namespace shoal::eval
