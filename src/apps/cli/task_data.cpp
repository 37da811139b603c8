#include "apps/cli/task_data.h"

#include <fmt/ranges.h>

#include "base/error.h"

namespace shoal::cli {
namespace {

std::optional<std::string> only_existing(std::vector<std::string> paths) {
  std::erase_if(paths, [](const std::string& it) { return !path_exists(it); });
  if (paths.size() > 1) fail("{} could each be the task's data; move all but one", fmt::join(paths, " and "));
  return paths.empty() ? std::nullopt : std::optional(paths.front());
}

std::optional<std::string> data_in(const Path& folder, const TaskSpec& spec, bool is_alone) {
  for (const std::string& name : {spec.entry.name, spec.data_name}) {
    std::vector<std::string> paths = {folder / name / kFetchedFile};
    for (const char* suffix : {".jsonl", ".json", ".tsv", ".csv"}) paths.push_back(folder / (name + suffix));
    if (spec.dataset.contains("vlmevalkit")) {
      paths.push_back(folder / spec.dataset.at("vlmevalkit").as_text());
    }
    if (std::optional<std::string> found = only_existing(paths)) return found;
  }
  return is_alone ? only_existing({folder / kFetchedFile}) : std::nullopt;
}

}  // namespace

std::optional<eval::Task> with_data_files(eval::Task task, const TaskSpec& spec, bool is_alone) {
  std::error_code absent;
  if (spec.data) {
    if (spec.is_optional && !path_exists(*spec.data)) return std::nullopt;
    task.data = *spec.data;
  }
  const bool is_absent_folder =
      !spec.entry.name.empty() && !path_exists(task.data) && !Path(task.data).has_extension();
  if (is_absent_folder || std::filesystem::is_directory(task.data, absent)) {
    const std::optional<std::string> file =
        data_in(task.data.empty() ? kUsualDataFolder : task.data, spec, is_alone || spec.data);
    if (!file) return std::nullopt;
    task.data = *file;
  }
  const Path examples = Path(task.data).parent_path() / kExamplesFolder / kFetchedFile;
  if (!task.fewshot_data && Path(task.data).filename() == kFetchedFile && path_exists(examples)) {
    task.fewshot_data = examples;
  }
  return task;
}

}  // namespace shoal::cli
