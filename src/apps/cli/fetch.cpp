#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "apps/cli/commands.h"
#include "base/error.h"
#include "base/log.h"

namespace shoal::cli {
namespace {

// Returns whether it succeeded. It reports its own errors.
bool run_program(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  errno = posix_spawn(&child, arguments.front(), nullptr, nullptr, arguments.data(), environ);
  if (errno != 0) fail("cannot start {}: {}", words.front(), system_error_text());
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("cannot wait for {}: {}", words.front(), system_error_text());
  }
  return status == 0;
}

std::string text_in(const TaskSpec& task, const std::string& key, const std::string& fallback = "") {
  return task.dataset.contains(key) ? task.dataset.at(key).as_text() : fallback;
}

// Those of scripts/prepare-data.py.
std::vector<std::string> flags_for(const TaskSpec& task, const std::string& split) {
  std::vector<std::string> flags;
  if (!split.empty()) flags.push_back("--split=" + split);
  for (const char* key : {"revision", "subset", "url_column"}) {
    if (task.dataset.contains(key)) {
      flags.push_back(fmt::format("--{}={}", with_dashes(key), text_in(task, key)));
    }
  }
  for (const char* key : {"all_subsets", "percent_points"}) {
    if (task.dataset.contains(key) && task.dataset.at(key).as_truth()) {
      flags.push_back("--" + with_dashes(key));
    }
  }
  return flags;
}

// source.json says whose data the folder holds, and how it was made. Without one, the data is the user's own.
bool fetch_split(const TaskSpec& task, std::vector<std::string> flags, const Path& folder) {
  const std::string source = to_text({{"source", text_in(task, "source")},
                                      {"flags", flags},
                                      {"authors", text_in(task, "authors")},
                                      {"license", text_in(task, "license")}},
                                     2) +
                             "\n";
  const Path record = folder / "source.json";
  const Path data = folder / kFetchedFile;
  if (path_exists(data) && (!path_exists(record) || read_file(record) == source)) {
    log_info("{} is there already; delete it to fetch it again", data.string());
    return true;
  }
  create_folder(folder);
  flags.insert(flags.begin(), shipped_folder() / "scripts/fetch-data.sh");
  flags.insert(flags.end(), {"--output=" + folder.string(), "--", text_in(task, "source")});
  // Data of other flags stays, with its record, until the new replaces it.
  if (!path_exists(data)) replace_file(record, source);
  if (!run_program(flags)) return false;
  replace_file(record, source);
  return true;
}

bool fetch_task(const TaskSpec& task, const Fetch& command) {
  File::standard_output().write(fmt::format("{}: {}\n  authors: {}\n  licence: {}\n", task.data_name,
                                            text_in(task, "source"),
                                            text_in(task, "authors", "see the data set's card"),
                                            text_in(task, "license", "see the data set's card")));
  const Path folder = Path(command.data) / task.data_name;
  std::vector<std::string> flags = flags_for(task, text_in(task, "split"));
  if (command.limit) flags.push_back(fmt::format("--limit={}", *command.limit));
  return fetch_split(task, flags, folder) &&
         (!task.dataset.contains("fewshot_split") ||
          fetch_split(task, flags_for(task, text_in(task, "fewshot_split")), folder / kExamplesFolder));
}

void fetch_all(const Fetch& command) {
  if (!command.names_tasks()) fail("name what to fetch, with --suite or --task; see `shoal fetch --help`");
  std::set<std::string> tried;
  std::vector<std::string> failed;
  for (const TaskSpec& task : SuiteSpec::load(command.suite, command.task_names).tasks) {
    if (!task.is_chosen || task.data || !tried.insert(task.data_name).second) continue;
    if (!task.dataset.contains("source")) log_warning("{}: names no source in [dataset]", task.entry.name);
    if (!task.dataset.contains("source") || !fetch_task(task, command)) failed.push_back(task.data_name);
  }
  if (!failed.empty()) {
    fail("could not fetch {}; the same command tries those again, and keeps the rest",
         fmt::join(failed, ", "));
  }
  log_info("the data is in {}, which `shoal eval` takes as --data", command.data);
}

}  // namespace

int Fetch::run(Job& job) const {
  job.on_rank_zero([&] { fetch_all(*this); });
  return 0;
}

}  // namespace shoal::cli
