#include <fmt/ranges.h>

#include <memory>

#include "apps/cli/commands.h"
#include "apps/cli/rank_stats.h"
#include "apps/cli/table.h"
#include "apps/cli/task_engines.h"
#include "apps/eval/evaluation.h"
#include "apps/eval/suite/suite_report.h"
#include "apps/runs/resumable.h"
#include "base/error.h"
#include "base/log.h"

namespace shoal::cli {
namespace {

using FoundTasks = std::vector<std::optional<eval::Task>>;  // absent for one that does not run

// In a suite, errors name the task.
void in_task(const Evaluate& command, size_t task, const std::function<void()>& action) {
  if (command.spec.is_lone_task()) {
    action();
  } else {
    blaming("the task " + command.spec.tasks[task].entry.name, action);
  }
}

[[noreturn]] void refuse_missing(const Evaluate& command, const std::vector<std::string>& names) {
  const std::string folder = command.task.data.empty() ? kUsualDataFolder : command.task.data;
  if (!command.names_tasks()) fail("{}: is a folder without a {}; give --data a file", folder, kFetchedFile);
  const std::string choice = command.suite ? "--suite " + *command.suite
                                           : fmt::format("--task {}", fmt::join(command.task_names, ","));
  fail("{}: has no data for {}; `shoal fetch {} --data {}` gets it{}", folder,
       names.empty() ? "any task" : fmt::to_string(fmt::join(names, ", ")), choice, folder,
       command.suite ? ", or --task chooses among the tasks" : "");
}

// Checks the tasks' flags, and finds their files.
FoundTasks find_tasks(const Evaluate& command) {
  const bool is_alone = command.spec.is_lone_task();
  if (!is_alone && (path_exists(Path(command.output) / "journal.jsonl") ||
                    path_exists(Path(command.output) / "predictions.jsonl"))) {
    fail("{}: holds the results of a lone task; choose another --output", command.output);
  }
  FoundTasks found(command.tasks.size());
  std::vector<std::string> missing;
  for (size_t i = 0; i < found.size(); ++i) {
    const TaskSpec& spec = command.spec.tasks[i];
    if (!spec.is_chosen) continue;
    in_task(command, i, [&] {
      validate_defaults(command.tasks[i].generation);
      validate(command.tasks[i].task);
      found[i] = with_data_files(command.tasks[i].task, spec, is_alone);
    });
    if (!found[i] && !spec.is_optional) missing.push_back(spec.entry.name);
  }
  if (!missing.empty() || std::ranges::none_of(found, &std::optional<eval::Task>::has_value)) {
    refuse_missing(command, missing);
  }
  return found;
}

// The tasks of one command, on rank 0. A suite's have a folder each, and a lone task has the output itself.
class Evaluations {
 public:
  // Checks the data, and what an earlier run left.
  Evaluations(const Evaluate& command, const FoundTasks& tasks, const Session& session)
      : command_(command), session_(session), frontends_(session), open_(tasks.size()) {
    for (size_t i = 0; i < tasks.size(); ++i) {
      if (const std::optional<eval::Task>& task = tasks[i]) {
        in_task(command, i, [&, &own = *task] { open_task(i, own); });
      } else if (spec(i).is_chosen) {
        log_warning("leaving out the task {}, whose data is not there", spec(i).entry.name);
      }
    }
  }

  const std::vector<Journal*>& journals() const { return journals_; }
  bool has_work() const {
    return std::ranges::any_of(open_, [](const auto& it) { return it != nullptr && it->has_work(); });
  }

  // A task's results are written as soon as it ends, but the last's only by `conclude`, once the model is
  // unloaded.
  void run(Job& job, Coordinator& coordinator) {
    for (size_t i = 0; i < open_.size(); ++i) {
      if (open_[i] == nullptr || !open_[i]->has_work()) continue;
      conclude_before(i);
      if (is_suite()) log_info("task {} of {}: {}", i + 1, open_.size(), spec(i).entry.name);
      open_[i]->run(job, coordinator);
    }
  }

  // Prints the scores, and returns the exit code.
  int conclude() {
    conclude_before(open_.size());
    if (is_suite()) {
      table_.title = command_.spec.title;
      table_.model = session_.options().model;
      eval::write_suite_results(command_.output, table_);
      printed_ = command_.json ? table_.to_json() : text_of_table();
    }
    log_info("the results are in {}", command_.output);
    File::standard_output().write(printed_);
    const bool has_failures =
        std::ranges::any_of(table_.rows, [](const auto& row) { return row.failed > 0; });
    return has_failures ? kExitItemsFailed : 0;
  }

 private:
  bool is_suite() const { return !command_.spec.is_lone_task(); }
  const TaskSpec& spec(size_t task) const { return command_.spec.tasks[task]; }
  std::string prefix_of(size_t task) const { return is_suite() ? spec(task).entry.name + ": " : ""; }

  void open_task(size_t i, const eval::Task& task) {
    const TaskFlags& flags = command_.tasks[i];
    const Path folder = is_suite() ? Path(command_.output) / spec(i).entry.name : Path(command_.output);
    open_[i] = std::make_unique<eval::Evaluation>(task, flags.generation, session_,
                                                  frontends_.of(flags.engine), folder, flags.retry_failed);
    open_[i]->log_resumption(prefix_of(i));
    journals_.push_back(&open_[i]->journal());
    const std::vector<std::string>& figures = open_[i]->figures();
    if (const auto& figure = spec(i).entry.figure;
        figure && !figures.empty() && std::ranges::count(figures, *figure) == 0) {
      fail("its figure must be one of: {}", fmt::join(figures, ", "));
    }
  }

  // The suite's own caveats, and those that come from this command.
  eval::SuiteEntry entry_of(size_t i, const eval::Summary& summary) const {
    eval::SuiteEntry entry = spec(i).entry;
    if (entry.published.empty()) return entry;
    const std::string model_type = find_model_type(session_.options());
    if (command_.spec.model_type.value_or(model_type) != model_type) {
      entry.caveats.emplace_back("another model family gets other prompts and scoring");
    }
    for (const std::string& flag : command_.tasks[i].given) {
      const bool is_arithmetic =
          flag == "precision" || flag == "reproducible" || flag == "quantize" || flag == "seed";
      if (!is_arithmetic && summary.run.origin.settings.contains(flag)) {
        entry.caveats.push_back(fmt::format("--{} is not the suite's", flag));
      }
    }
    return entry;
  }

  void conclude_before(size_t end) {
    for (size_t i = table_.rows.size(); i < end; ++i) {
      if (open_[i] == nullptr) {
        table_.add_absent(spec(i).entry);
        continue;
      }
      const eval::Summary summary = std::exchange(open_[i], nullptr)->conclude();
      if (summary.truncated > 0) {
        log_info("{}{} of the completions were cut at max_tokens or at the end of the context", prefix_of(i),
                 summary.truncated);
      }
      if (summary.unreadable > 0) {
        log_info("{}{} held no answer that could be read", prefix_of(i),
                 counted(summary.unreadable, "completion"));
      }
      if (summary.failed > 0) {
        log_warning("{}{} failed; --retry-failed runs those again", prefix_of(i),
                    counted(summary.failed, "item"));
      }
      table_.add(entry_of(i, summary), summary);
      if (!is_suite()) printed_ = command_.json ? summary.to_json() : summary.to_table();
    }
  }

  std::string text_of_table() const {
    const eval::PrintedTable table(table_);
    std::string text = format_table(table.cells) + (table.remarks.empty() ? "" : "\n");
    for (const std::string& remark : table.remarks) text += remark + "\n";
    return text;
  }

  const Evaluate& command_;
  const Session& session_;
  TaskFrontends frontends_;
  std::vector<std::unique_ptr<eval::Evaluation>> open_;
  std::vector<Journal*> journals_;
  eval::SuiteTable table_;  // has a row for each task that is concluded
  std::string printed_;
};

}  // namespace

int Evaluate::run(Job& job) const {
  FoundTasks found;
  job.on_rank_zero([&] { found = find_tasks(*this); });
  EngineOptions options;
  job.together([&] {
    std::map<std::string, EngineOptions> by_task;
    for (size_t i = 0; i < tasks.size(); ++i) {
      if (spec.tasks[i].is_chosen) by_task[spec.tasks[i].entry.name] = tasks[i].engine;
    }
    options = shared_engine(by_task);
  });
  options.optimize = options.optimize.value_or(Objective::throughput);
  Session session(job, options);

  std::unique_ptr<Evaluations> evaluations;
  job.on_rank_zero([&] { evaluations = std::make_unique<Evaluations>(*this, found, session); });
  run_resumable(job, session, evaluations != nullptr ? evaluations->journals() : std::vector<Journal*>(),
                evaluations != nullptr && evaluations->has_work(), [&](Coordinator* coordinator) {
                  if (coordinator != nullptr) evaluations->run(job, *coordinator);
                });

  int exit_code = 0;
  job.on_rank_zero([&] { exit_code = evaluations->conclude(); });
  if (rank_stats) write_rank_stats(job, session, *rank_stats);
  return job.all_gather(exit_code).front();
}

}  // namespace shoal::cli
