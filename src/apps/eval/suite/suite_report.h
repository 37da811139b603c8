#pragma once

#include <string>
#include <vector>

#include "apps/eval/suite/suite_table.h"

namespace shoal::eval {

// The table as it is printed, with shares in percent as papers have them.
struct PrintedTable {
  explicit PrintedTable(const SuiteTable& table);

  std::vector<std::vector<std::string>> cells;  // the heading, a row for each task, and any average
  std::vector<std::string> remarks;             // each starts with what it is about
};

// Writes report.html and then summary.json into the folder, which holds a folder for each task that ran.
void write_suite_results(const Path& folder, const SuiteTable& table);

}  // namespace shoal::eval
