#include "apps/cli/suite_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "models/registry.h"
#include "text/regex.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal::cli {
namespace {

Path shipped_file(std::string_view kind, const std::string& name) {
  return shipped_folder() / "configs" / fmt::format("{}s", kind) / (lower_case(name) + ".toml");
}

// `kind` is "task" or "suite". A path starts from `folder`.
Path file_named(std::string_view kind, const std::string& name, const Path& folder = {}) {
  if (name.find('/') != std::string::npos || lower_case(name).ends_with(".toml")) return folder / name;
  Path shipped = shipped_file(kind, name);
  if (path_exists(shipped)) return shipped;
  const std::string_view other = kind == "task" ? "suite" : "task";
  if (path_exists(shipped_file(other, name))) {
    fail("{0} is a {1}, not a {2}; give --{1} {0}", name, other, kind);
  }
  std::set<std::string> names;
  std::error_code absent;
  for (const Path& path : std::filesystem::directory_iterator(shipped.parent_path(), absent)) {
    names.insert(path.stem());
  }
  if (absent) fail("{}: cannot read Shoal's {}s: {}", shipped.parent_path().string(), kind, absent.message());
  fail("there is no {} '{}'; give a .toml file, or one of: {}", kind, name, fmt::join(names, ", "));
}

// Removes a key from a table.
std::optional<TomlValue> take(TomlValue& table, std::string_view key) {
  const auto found = std::ranges::find(table.items, key, &TomlValue::key);
  if (found == table.items.end()) return std::nullopt;
  TomlValue value = std::move(*found);
  table.items.erase(found);
  return value;
}

std::optional<std::string> take_text(TomlValue& table, std::string_view key) {
  const std::optional<TomlValue> value = take(table, key);
  return value ? std::optional(value->as_text()) : std::nullopt;
}

// Says whether there was a [dataset].
bool take_dataset(TomlValue& table, TaskSpec& task) {
  const std::optional<TomlValue> dataset = take(table, "dataset");
  if (!dataset) return false;
  dataset->allow_only({"source", "revision", "subset", "all_subsets", "split", "fewshot_split", "url_column",
                       "percent_points", "authors", "license", "vlmevalkit"});
  task.dataset.erase("vlmevalkit");  // another split has another file
  for (const TomlValue& entry : dataset->items) task.dataset[entry.key] = entry;
  return true;
}

void add_task_file(const Path& path, TaskSpec& task) {
  take_dataset(task.flag_files.emplace_back(TomlValue::load(path)), task);
  task.entry.name = task.data_name = path.stem();
}

// A suite's paths start from its own folder.
void anchor_paths(TomlValue& table, const Path& folder) {
  for (TomlValue& entry : table.items) {
    const std::string flag = with_dashes(entry.key);
    const bool is_path = flag == "data" || flag == "fewshot-data" || flag == "image-folder";
    if (is_path && entry.kind == TomlValue::Kind::text) entry.text = folder / entry.text;
    if (entry.kind == TomlValue::Kind::table) anchor_paths(entry, folder);
  }
}

// The flags of `eval`, as a --config file would hold them.
TomlValue as_flag_file(TomlValue flags) {
  if (flags.kind != TomlValue::Kind::table) flags.reject("must be a table");
  flags.key = "eval";
  return {.place = flags.place, .items = {flags}};
}

void read_description(TomlValue& table, TaskSpec& task) {
  eval::SuiteEntry& entry = task.entry;
  entry.title = take_text(table, "title").value_or(entry.name);
  entry.figure = take_text(table, "figure");
  entry.note = take_text(table, "note").value_or("");
  if (std::optional<std::string> caveat = take_text(table, "caveat")) entry.caveats = {*std::move(caveat)};
  if (const auto items = take(table, "published_items")) {
    entry.published_items = items->as_count(std::numeric_limits<int>::max());
  }
  if (const auto optional = take(table, "optional")) task.is_optional = optional->as_truth();
  task.published = take(table, "published");
  // Any other key must be a flag, and a slip in one of these would be taken for that.
  for (const TomlValue& other : table.items) {
    for (const std::string own :
         {"title", "figure", "caveat", "published", "published_items", "optional", "dataset"}) {
      if (edit_distance(lower_case(other.key), own) <= 1) other.reject_key({own});
    }
  }
}

TaskSpec read_task(TomlValue table, const std::optional<TomlValue>& shared_flags, const Path& folder) {
  if (table.kind == TomlValue::Kind::text) {
    table = {table.key,
             table.place,
             TomlValue::Kind::table,
             "",
             {{"task", table.place, TomlValue::Kind::text, table.text}}};
  }
  if (table.kind != TomlValue::Kind::table) table.reject("must hold tables, as [[tasks]] does, or names");
  anchor_paths(table, folder);
  TaskSpec task;
  const std::optional<std::string> name = take_text(table, "name");
  if (const std::optional<std::string> base = take_text(table, "task")) {
    add_task_file(blaming(table.place, [&] { return file_named("task", *base, folder); }), task);
  } else if (!name) {
    table.reject("needs a name or a task");
  } else if (path_exists(shipped_file("task", *name))) {
    add_task_file(shipped_file("task", *name), task);
  }
  task.entry.name = name.value_or(task.entry.name);
  if (take_dataset(table, task) || task.data_name.empty()) task.data_name = task.entry.name;
  task.data = take_text(table, "data");
  read_description(table, task);
  if (shared_flags) task.flag_files.push_back(*shared_flags);
  task.flag_files.push_back(as_flag_file(std::move(table)));
  return task;
}

// Each is also the name of a folder, and part of a link.
void require_new_name(const std::string& name, std::string_view place, std::set<std::string>& taken) {
  static const Regex plain(R"(^\w[\w.@+-]{0,99}\z)");
  if (plain.find_all(as_valid_utf8(name)).empty() || name == "summary.json" || name == "report.html") {
    fail("{}: a task cannot be named {}; use letters, digits, _ and -", place, as_json_string(name));
  }
  if (!taken.insert(lower_case(name)).second) {
    fail("{}: two tasks are named {}; give each its own name", place, name);
  }
}

SuiteSpec read_suite(const Path& path) {
  TomlValue file = TomlValue::load(path);
  if (const TomlValue* dataset = file.find("dataset")) {
    dataset->reject("describes a task; give this file to --task");
  }
  file.allow_only({"title", "model_type", "eval", "tasks"});
  SuiteSpec suite = {take_text(file, "title").value_or(""), take_text(file, "model_type")};
  if (suite.title.empty()) suite.title = path.stem();
  if (suite.model_type && std::ranges::count(model_types(), *suite.model_type) == 0) {
    fail("{}: model_type must be one of: {}", path.string(), fmt::join(model_types(), ", "));
  }
  std::optional<TomlValue> shared_flags = take(file, "eval");
  if (shared_flags) {
    anchor_paths(*shared_flags, path.parent_path());
    shared_flags = as_flag_file(*shared_flags);
  }
  std::set<std::string> names;
  for (const TomlValue& table : file.at("tasks").as_list()) {
    suite.tasks.push_back(read_task(table, shared_flags, path.parent_path()));
    require_new_name(suite.tasks.back().entry.name, table.place, names);
  }
  if (suite.tasks.empty()) file.at("tasks").reject("is empty");
  return suite;
}

void choose_tasks(const std::vector<std::string>& chosen, SuiteSpec& suite) {
  std::vector<std::string> names;
  for (TaskSpec& task : suite.tasks) {
    names.push_back(task.entry.name);
    task.is_chosen = std::ranges::count(chosen, task.entry.name) > 0;
    task.is_optional = false;
  }
  for (const std::string& name : chosen) {
    if (std::ranges::count(names, name) == 0) {
      fail("the suite has no task '{}'; it has: {}", name, fmt::join(names, ", "));
    }
  }
}

double published_score(const TomlValue& value, bool is_share) {
  const bool is_marked = value.kind == TomlValue::Kind::text && value.text.ends_with('%');
  const double score =
      parse_number(trimmed(std::string_view(value.text).substr(0, value.text.size() - (is_marked ? 1 : 0))))
          .value_or(-1);
  if (score < 0 || (is_share && score > 100)) {
    value.reject(is_share ? "must be a score from 0 to 100" : "must be a score");
  }
  if (is_share && !is_marked && score > 0 && score <= 1) {
    value.reject(fmt::format(R"(is in percent; write {:g} for a fraction of {}, or "{}%")", 100 * score,
                             score, score));
  }
  // By way of text, so that 96.3 is 0.963 exactly.
  return is_share || is_marked ? parse_number(fmt::format("{:.10f}", score / 100)).value_or(0) : score;
}

}  // namespace

Path shipped_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "share/shoal";
}

SuiteSpec SuiteSpec::load(const std::optional<std::string>& suite,
                          const std::vector<std::string>& task_names) {
  static const Regex between_commas("[^,]+");
  std::vector<std::string> names;
  for (const std::string& list : task_names) {
    require_valid_utf8(list, "--task");
    for (const std::string_view name : between_commas.captures(list)) names.emplace_back(trimmed(name));
  }
  SuiteSpec spec;
  if (suite) {
    spec = read_suite(file_named("suite", *suite));
    if (!names.empty()) choose_tasks(names, spec);
    return spec;
  }
  if (names.empty()) fail("--task needs a name");
  std::set<std::string> taken;
  for (const std::string& name : names) {
    TaskSpec& task = spec.tasks.emplace_back();
    add_task_file(file_named("task", name), task);
    task.entry.title = task.entry.name;
    if (names.size() > 1) require_new_name(task.entry.name, "--task", taken);
  }
  spec.title = fmt::to_string(fmt::join(taken, ", "));
  return spec;
}

void read_published_scores(TaskSpec& task, eval::Metric metric) {
  if (!task.published) return;
  const bool is_share = !eval::is_lower_better(metric);
  if (task.published->kind != TomlValue::Kind::table) {
    task.entry.published["Published"] = published_score(*task.published, is_share);
  }
  for (const TomlValue& score : task.published->items) {
    task.entry.published[score.key] = published_score(score, is_share);
  }
}

}  // namespace shoal::cli
