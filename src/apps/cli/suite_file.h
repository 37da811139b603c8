#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "apps/cli/toml_file.h"
#include "apps/eval/suite/suite_table.h"

namespace shoal::cli {

// Holds configs/ and scripts/, in an installation or a build folder.
Path shipped_folder();

// A task as its own file, and any suite's, describe it.
struct TaskSpec {
  eval::SuiteEntry entry;
  std::vector<TomlValue> flag_files;         // each as a --config file is; a later one overrides
  std::map<std::string, TomlValue> dataset;  // the keys of [dataset]: where its data is published
  std::optional<std::string> data;           // the file that the suite names
  std::string data_name;                     // else what its data is called in the data's folder
  std::optional<TomlValue> published;
  bool is_optional = false;  // it is left out if its data is absent
  bool is_chosen = true;
};

// The tasks that --suite and --task ask for.
struct SuiteSpec {
  // Each is a shipped one's name, or a path. With a suite, `task_names` choose among its tasks.
  static SuiteSpec load(const std::optional<std::string>& suite, const std::vector<std::string>& task_names);

  bool is_lone_task() const { return title.empty(); }

  std::string title;
  std::optional<std::string> model_type;  // of the models whose scores are published
  std::vector<TaskSpec> tasks;
};

// Fills in the entry's published scores, which are in percent if the metric is a share.
void read_published_scores(TaskSpec& task, eval::Metric metric);

}  // namespace shoal::cli
