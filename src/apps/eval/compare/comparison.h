#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/eval/compare/paired_test.h"
#include "apps/eval/compare/stored_run.h"

namespace shoal::eval {

// Of a task's two runs, or of the average of several tasks.
struct Contrast {
  std::string figure;
  int64_t count = 0;  // of the items that both ran
  double score_a = 0;
  double score_b = 0;
  Difference difference;
  int64_t lost = 0;  // items on which B is worse
  int64_t gained = 0;
};

struct TaskComparison {
  struct Setting {
    std::string name;
    std::string a;  // both as JSON
    std::string b;
  };

  // Throws unless both ran on the same data and have the figure, by default their metric's own.
  TaskComparison(std::string task_name, StoredRun first, StoredRun second,
                 const std::optional<std::string>& figure);

  std::string name;  // in a suite
  StoredRun a;
  StoredRun b;
  Contrast contrast;
  std::vector<int32_t> lost_items;
  std::vector<int32_t> gained_items;
  int64_t other_outputs = 0;  // items whose text differs, whatever their scores
  int64_t failed_a = 0;
  int64_t failed_b = 0;
  std::vector<Setting> settings;  // that differ

 private:
  void require_same_task() const;
  void compare_items();
};

// Run B against run A. Both are the folders of a task, or both of a suite.
struct Comparison {
  Comparison(Path first, Path second, const std::optional<std::string>& figure);

  OrderedJson to_json() const;

  Path a;
  Path b;
  std::vector<TaskComparison> tasks;  // of suites, those that both scored
  std::optional<Contrast> average;    // of suites' tasks that score from 0 to 1

 private:
  void compare_suites(const JsonObject& tasks_a, const JsonObject& tasks_b,
                      const std::optional<std::string>& figure);
};

}  // namespace shoal::eval
