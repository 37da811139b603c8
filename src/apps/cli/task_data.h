#pragma once

#include <optional>

#include "apps/cli/suite_file.h"

// Where a task's data lies in a folder that holds that of many.

namespace shoal::cli {

inline constexpr const char* kUsualDataFolder = "data";
inline constexpr const char* kFetchedFile = "data.jsonl";  // in a folder named after the task
inline constexpr const char* kExamplesFolder = "fewshot";  // beside that file, with one of the same name

// The task with the files of its data and its examples, which a folder in --data stood for. Absent if that
// has no data for it. For a lone task, the folder may also be the task's own.
std::optional<eval::Task> with_data_files(eval::Task task, const TaskSpec& spec, bool is_alone);

}  // namespace shoal::cli
