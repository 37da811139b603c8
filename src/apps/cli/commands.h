#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "apps/cli/cluster_file.h"
#include "apps/cli/task_data.h"
#include "apps/eval/task.h"
#include "apps/server/options.h"
#include "cluster/job.h"
#include "cluster/placement/plan.h"
#include "shoal/options.h"
#include "shoal/request.h"

// Each command is its parsed flags, with a `run` that all ranks call and that returns the exit code.

namespace shoal::cli {

// What the commands that run requests share.
struct RequestCommand {
  EngineOptions engine;
  GenerationOptions generation;
  std::optional<std::string> rank_stats;
  bool retry_failed = false;
  bool json = false;
};

// Those that answer a file of requests with a file of results.
struct LineCommand : RequestCommand {
  std::string input;
  std::string output = "-";
};

struct Act : LineCommand {
  Observation observation;  // for what a line leaves out

  int run(Job& job) const;
};

struct Generate : LineCommand {
  std::optional<std::string> prompt;
  std::vector<std::string> images;

  int run(Job& job) const;
};

// What --suite and --task say.
struct TaskChoice {
  bool names_tasks() const { return suite || !task_names.empty(); }

  std::optional<std::string> suite;
  std::vector<std::string> task_names;
};

// The flags that one task runs with.
struct TaskFlags : RequestCommand {
  eval::Task task;
  std::set<std::string> given;  // those that the user set, and not the task or the suite
};

struct Evaluate : TaskFlags, TaskChoice {
  std::string output;
  // Without --suite and --task, one task of the command's own flags.
  SuiteSpec spec;
  std::vector<TaskFlags> tasks;  // for each of the spec's

  int run(Job& job) const;
};

struct Fetch : TaskChoice {
  std::string data = kUsualDataFolder;
  std::optional<int64_t> limit;

  int run(Job& job) const;
};

struct Compare {
  std::vector<std::string> runs;
  std::optional<std::string> metric;
  std::optional<std::string> output;
  bool json = false;

  int run(Job& job) const;
};

struct Serve {
  EngineOptions engine;
  server::ServerOptions serving;

  int run(Job& job) const;
};

struct Chat {
  EngineOptions engine;
  GenerationOptions generation;
  std::optional<std::string> system;
  std::vector<std::string> images;  // of the first message

  int run(Job& job) const;
};

struct Bench {
  EngineOptions engine = {.enable_prefix_caching = false};
  GenerationOptions generation;
  std::string input;
  std::vector<int64_t> input_lens = {128};
  std::vector<int64_t> output_lens = {32};
  std::vector<int64_t> batch_sizes = {1};
  int64_t warm_ups = 1;
  int64_t rounds = 5;
  std::vector<std::string> outputs;
  bool json = false;

  int run(Job& job) const;
};

struct ShowPlan {
  TypicalRequest request;
  EngineOptions engine;
  ClusterFlags cluster;
  std::optional<std::string> svg;  // a path, or -
  bool json = false;

  int run(Job& job) const;
};

struct Inspect {
  EngineOptions engine;  // only what names the model
  std::optional<std::string> tensor_list;
  bool json = false;

  int run(Job& job) const;
};

struct Doctor {
  EngineOptions engine;  // the model is optional
  std::optional<std::string> write_cluster;
  bool json = false;

  int run(Job& job) const;
};

// Those that write a checkpoint.
struct WritingCommand {
  EngineOptions engine;
  std::string output;
  std::string max_shard_size = "5GB";
};

struct Convert : WritingCommand {
  ClusterFlags cluster;
  bool double_quant = false;

  int run(Job& job) const;
};

struct Synth : WritingCommand {
  std::optional<int64_t> layers;
  uint64_t seed = 0;

  int run(Job& job) const;
};

// --help, --version and --show-settings.
struct ShowText {
  std::string text;

  int run(Job& job) const;
};

using Command = std::variant<ShowText, Generate, Chat, Act, Evaluate, Fetch, Compare, Serve, Bench, ShowPlan,
                             Inspect, Doctor, Convert, Synth>;

struct Invocation {
  Command command;
  JobOptions job;
};

// Throws an InputError for bad usage.
Invocation parse_arguments(int argc, char** argv);

}  // namespace shoal::cli
