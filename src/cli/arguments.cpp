// Every flag is declared here, so that CLI11's heavy header is compiled once.

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <charconv>
#include <map>
#include <sstream>

#include "cli/commands.h"
#include "cli/config_file.h"
#include "core/error.h"
#include "core/json.h"
#include "core/version.h"

namespace shoal::cli {
namespace {

constexpr int kMaxThreads = 1 << 10;
constexpr int64_t kMaxBatch = 1 << 16;
constexpr int64_t kMaxContext = 1 << 30;

// CLI11's own conversions read 010 as octal and an empty value as none, so flags take text and convert here.
template <typename Store>
CLI::Option* add_text(CLI::App& command, const std::string& flag, const std::string& type,
                      const std::string& help, const Store& store) {
  return command.add_option_function<std::string>(flag, store, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

template <typename Target>
CLI::Option* add_string(CLI::App& command, const std::string& flag, const std::string& type, Target& target,
                        const std::string& help) {
  return add_text(command, flag, type, help, [&target](const std::string& text) { target = text; });
}

template <typename Number, typename Target>
CLI::Option* add_number(CLI::App& command, const std::string& flag, Target& target, const std::string& help,
                        Number least = std::numeric_limits<Number>::lowest(),
                        Number most = std::numeric_limits<Number>::max()) {
  constexpr bool kIsWhole = std::is_integral_v<Number>;
  return add_text(command, flag, kIsWhole ? "N" : "F", help, [=, &target](const std::string& text) {
    Number value = 0;
    const char* end = text.data() + text.size();
    const std::from_chars_result parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end) {
      fail("{} needs a {}number, not '{}'", flag, kIsWhole ? "whole " : "", text);
    }
    const bool is_within = value >= least && value <= most;
    if (!is_within) fail("{} must be from {} to {}, not {}", flag, least, most, text);
    target = value;
  });
}

template <typename Value, typename Target>
void add_choice(CLI::App& command, const std::string& flag, Target& target,
                const std::map<std::string, Value>& choices, const std::string& help) {
  std::string names;
  for (const auto& choice : choices) names += (names.empty() ? "" : "|") + choice.first;
  add_text(command, flag, names, help, [=, &target](const std::string& text) {
    if (!choices.contains(text)) fail("{} must be one of {}, not '{}'", flag, names, text);
    target = choices.at(text);
  });
}

CLI::Option* add_list(CLI::App& command, const std::string& flag, const std::string& type,
                      std::vector<std::string>& target, const std::string& help) {
  // With extra arguments allowed, CLI11 would split a value such as [a,b].
  return command.add_option(flag, target, help + "; may be repeated")
      ->type_name(type)
      ->allow_extra_args(false);
}

CLI::Option* add_model(CLI::App& command, std::string& model) {
  return add_string(command, "--model", "DIR|org/name", model,
                    "A checkpoint folder, or a model in the Hugging Face cache")
      ->required();
}

void add_quantize(CLI::App& command, std::optional<QuantType>& quantize) {
  add_choice<QuantType>(command, "--quantize", quantize, {{"nf4", QuantType::nf4}, {"fp4", QuantType::fp4}},
                        "Quantize the decoder's matrices to 4 bits");
}

void add_device_flags(CLI::App& command, EngineOptions& engine) {
  add_choice<DeviceChoice>(
      command, "--device", engine.device,
      {{"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}},
      "What to compute on (default: auto)");
  add_number<int>(command, "--threads", engine.threads, "Per rank (default: its share of its CPUs)", 1,
                  kMaxThreads);
}

// All that a plan depends on.
void add_placement_flags(CLI::App& command, EngineOptions& engine) {
  add_model(command, engine.model);
  add_quantize(command, engine.quantize);
  add_choice<Precision>(command, "--precision", engine.precision,
                        {{"fast", Precision::fast}, {"f32", Precision::f32}},
                        "f32 is for checking (default: fast)");
  add_device_flags(command, engine);
  add_number<double>(
      command, "--gpu-memory-utilization", engine.gpu_memory_utilization,
      fmt::format("The part of a GPU's free memory to use (default: {})", engine.gpu_memory_utilization),
      0.01, 1);
  add_number<int>(command, "--tp", engine.tp, "Ranks in a tensor-parallel group (default: planned)", 1,
                  kMaxRanks);
  add_number<int>(command, "--pp", engine.pp, "Pipeline stages (default: planned)", 1, kMaxRanks);
  add_number<int>(command, "--dp", engine.dp, "Replicas (default: planned)", 1, kMaxRanks);
  add_choice<Objective>(command, "--optimize", engine.optimize,
                        {{"latency", Objective::latency}, {"throughput", Objective::throughput}},
                        "What to plan for (default: throughput with --input, else latency)");
  add_number<int64_t>(command, "--max-model-len", engine.max_model_len,
                      "Tokens of prompt and reply (default: the model's, if it fits)", 2, kMaxContext);
  add_number<int64_t>(command, "--max-num-seqs", engine.max_num_seqs,
                      fmt::format("Requests that a replica runs at once (default: {})", engine.max_num_seqs),
                      1, kMaxBatch);
  add_number<int64_t>(command, "--max-num-batched-tokens", engine.max_num_batched_tokens,
                      "Tokens in a step (default: 256; on GPUs up to 2048)", 1, kMaxBatch);
  add_number<int64_t>(command, "--max-crops", engine.max_crops,
                      "Molmo's tiles per image (default: the checkpoint's)", 1, kMaxBatch);
}

void add_engine_flags(CLI::App& command, EngineOptions& engine) {
  add_placement_flags(command, engine);
  add_string(command, "--tokenizer", "DIR", engine.tokenizer,
             "Take the tokenizer and chat template from here");
  command.add_flag("--enforce-eager", engine.enforce_eager, "Decode without CUDA graphs");
  command.add_flag("--allow-paging", engine.allow_paging,
                   "On CPUs, run a model that exceeds the memory by reading it at every step");
}

void add_cluster_flags(CLI::App& command, ClusterFlags& cluster) {
  CLI::Option* file =
      add_string(command, "--cluster", "FILE", cluster.file, "A cluster file, as `doctor` writes");
  add_number<int>(command, "--ranks", cluster.ranks, "Number of equal ranks (default: tp x pp x dp)", 1,
                  kMaxRanks)
      ->excludes(file);
  add_number<int>(command, "--nodes", cluster.nodes, "Nodes that they are spread over (default: 1)", 1,
                  kMaxRanks)
      ->excludes(file);
  add_string(command, "--memory", "SIZE", cluster.memory,
             "Memory of each, such as 24GiB (default: unlimited)")
      ->excludes(file);
}

void add_job_flags(CLI::App& command, JobOptions& job) {
  constexpr double kMaxSeconds = 1e7;
  const auto add_seconds = [&](const std::string& flag, double& target, std::string_view help) {
    add_number<double>(command, flag, target, fmt::format("{} (default: {})", help, target), 0, kMaxSeconds)
        ->type_name("SECONDS");
  };
  command.option_defaults()->group("Job");
  add_string(command, "--interface", "NAME|SUBNET", job.interface,
             "The network between nodes (default: chosen)");
  add_seconds("--start-timeout", job.start_timeout, "For all ranks to start; 0 is none");
  add_seconds("--heartbeat-timeout", job.heartbeat_timeout, "Of silence that ends the job; 0 is none");
  add_seconds("--drain-timeout", job.drain_timeout, "For requests to finish after SIGUSR1");
  command.add_flag("--show-settings")->description("Only print the flags that are set, as JSON");
}

void add_generation_flags(CLI::App& command, GenerationOptions& options) {
  add_number<int64_t>(command, "--max-tokens", options.max_tokens,
                      "Longest reply (default: the checkpoint's, or 512)");
  add_number<double>(command, "--temperature", options.temperature,
                     "0 is greedy (default: the checkpoint's)");
  add_number<double>(command, "--top-p", options.top_p,
                     "Draw from the likeliest tokens with this much probability");
  add_number<int64_t>(command, "--top-k", options.top_k, "Draw from this many tokens; 0 is all");
  add_number<double>(command, "--repetition-penalty", options.repetition_penalty,
                     "Above 1, tokens already seen are less likely");
  add_number<int64_t>(command, "--seed", options.seed, "Makes sampling repeatable");
  add_list(command, "--stop", "TEXT", options.stop, "End the reply before this text");
  command.add_flag("--ignore-eos", options.ignore_eos, "Go on past the model's stop tokens");
  command.add_flag("--raw", options.raw, "Put no chat format around the prompt");
  add_number<int64_t>(command, "--top-logprobs", options.top_logprobs,
                      "Report this many best tokens at each step");
  command.add_flag("--prompt-logprobs", options.prompt_logprobs,
                   "Report the log-probability of each prompt token");
  command.add_flag("--return-prompt-ids", options.return_prompt_ids, "Report the prompt's token ids");
}

void declare(CLI::App& command, Generate& generate) {
  command.description("Answer a prompt, or a file of requests");
  command.footer(
      "Example:\n  mpirun -np 4 shoal generate --model molmo-nf4 --tp 2 --pp 2 --image hall.jpg --prompt "
      "\"Point to the door.\"");
  CLI::Option* prompt =
      add_string(command, "--prompt", "TEXT", generate.prompt, "The prompt; the reply is streamed");
  add_list(command, "--image", "FILE", generate.images, "A JPEG or PNG for the prompt")->needs(prompt);
  add_string(command, "--input", "FILE", generate.input, "Requests as JSON Lines; - is standard input")
      ->excludes(prompt);
  add_string(command, "--output", "FILE", generate.output, "Where results go (default: standard output)");
  add_string(command, "--rank-stats", "FILE", generate.rank_stats,
             "Write what each rank read and held, as JSON");
  command.add_flag("--json", generate.json, "Give the prompt's result as a JSON line");
  add_engine_flags(command, generate.engine);
  add_generation_flags(command, generate.generation);
}

void declare(CLI::App& command, ShowPlan& plan) {
  command.description("Show how a model would be placed, without loading it");
  command.footer("Example:\n  shoal plan --model molmo-nf4 --device cuda --ranks 2 --memory 24GiB");
  add_cluster_flags(command, plan.cluster);
  add_text(command, "--svg", "[FILE]", "Draw the placement (default: on standard output)",
           [&plan](const std::string& file) { plan.svg = file.empty() ? "-" : file; })
      ->expected(0, 1);
  command.add_flag("--json", plan.json, "Print JSON");
  add_engine_flags(command, plan.engine);
}

void declare(CLI::App& command, Inspect& inspect) {
  command.description("Describe and check a checkpoint");
  command.footer("Example:\n  shoal inspect --model HuggingFaceTB/SmolLM2-135M-Instruct");
  add_model(command, inspect.model);
  command.add_flag("--json", inspect.json, "Print JSON");
}

void declare(CLI::App& command, Doctor& doctor) {
  command.description("Check the job's ranks and measure their links");
  command.footer("Example:\n  shoal-run --hosts a:4,b:4 doctor --model molmo-nf4 --write-cluster ours.toml");
  add_model(command, doctor.engine.model)->required(false);
  add_device_flags(command, doctor.engine);
  add_string(command, "--write-cluster", "FILE", doctor.write_cluster, "Write a file for `plan --cluster`");
  command.add_flag("--json", doctor.json, "Print JSON");
}

void add_output_folder(CLI::App& command, std::string& output, std::string& max_shard_size) {
  add_string(command, "--output", "DIR", output, "A new or empty folder")->required();
  add_string(command, "--max-shard-size", "SIZE", max_shard_size,
             fmt::format("Start a new file after this much (default: {})", max_shard_size));
}

void declare(CLI::App& command, Convert& convert) {
  command.description("Quantize a checkpoint for bitsandbytes, or pre-split it into a file per rank");
  command.footer(
      "Examples:\n  shoal convert --model molmo-bf16 --quantize nf4 --output molmo-nf4\n"
      "  shoal convert --model molmo-nf4 --tp 4 --pp 2 --output molmo-4x2");
  add_output_folder(command, convert.output, convert.max_shard_size);
  command.add_flag("--double-quant", convert.double_quant, "Quantize the scales too, which saves 8%");
  add_placement_flags(command, convert.engine);
  add_cluster_flags(command, convert.cluster);
}

void declare(CLI::App& command, Synth& synth) {
  command.description("Write a checkpoint with random weights from a configuration");
  command.footer("Example:\n  shoal synth --model molmo-nf4 --layers 4 --output molmo-4-layers");
  add_string(command, "--model", "DIR|FILE|org/name", synth.model, "A config.json, or a model that has one")
      ->required();
  add_output_folder(command, synth.output, synth.max_shard_size);
  add_number<int64_t>(command, "--layers", synth.layers, "Keep only this many decoder layers", 1, kMaxBatch);
  add_quantize(command, synth.quantize);
  add_number<uint64_t>(command, "--seed", synth.seed, "The same seed gives the same weights (default: 0)");
}

template <typename Chosen>
void add_command(CLI::App& app, const std::string& name, Invocation& result) {
  const auto chosen = std::make_shared<Chosen>();
  CLI::App& command = *app.add_subcommand(name);
  declare(command, *chosen);
  add_job_flags(command, result.job);
  command.callback([chosen, &result] { result.command = *chosen; });
}

FlagNames settable_flags(const CLI::App& app) {
  FlagNames flags;
  for (const CLI::App* command : app.get_subcommands({})) {
    for (const CLI::Option* option : command->get_options()) {
      const std::string& name = option->get_single_name();
      if (name != "help" && name != "config" && name != "show-settings") {
        flags[command->get_name()].push_back(name);
      }
    }
  }
  return flags;
}

void apply_setting(const TomlValue& setting, CLI::Option& option) {
  using Kind = TomlValue::Kind;
  const bool is_switch = option.get_type_name().empty();
  if (setting.kind == Kind::list && option.get_expected_max() <= 1) {
    setting.reject("takes one value, not a list");
  }
  for (const TomlValue& value : setting.as_list()) {
    if (value.kind == Kind::list || value.kind == Kind::table) {
      value.reject("holds a list or a table, not a value");
    }
    if (is_switch != (value.kind == Kind::boolean)) {
      value.reject(is_switch ? "must be true or false, without quotes" : "needs a value, not true or false");
    }
    option.add_result(value.text);
  }
  if (option.count() > 0) blaming(setting.place, [&] { option.run_callback(); });
}

// Fills in the flags that the command line neither gives nor rules out.
void apply_config_file(CLI::App& command, const std::string& path) {
  const auto settings = read_config_file(path, command.get_name(), settable_flags(*command.get_parent()));
  const std::vector<CLI::Option*>& given = command.parse_order();
  const auto is_given = [&](const CLI::Option* option) { return std::ranges::count(given, option) > 0; };
  const auto is_ruled_out = [&](const CLI::Option* option) {
    return std::ranges::any_of(option->get_excludes(), is_given);
  };
  for (const auto& [flag, setting] : settings) {
    CLI::Option& option = *command.get_option("--" + flag);
    if (is_given(&option) || is_ruled_out(&option) || std::ranges::any_of(option.get_needs(), is_ruled_out)) {
      continue;
    }
    apply_setting(setting, option);
  }
}

std::string settings_of(const CLI::App& command) {
  std::vector<std::string> entries;
  for (const CLI::Option* option : command.get_options()) {
    if (option->count() == 0) continue;
    std::vector<std::string> values(option->results().size());
    std::ranges::transform(option->results(), values.begin(), as_json_string);
    entries.push_back(fmt::format("\"{}\": [{}]", option->get_single_name(), fmt::join(values, ", ")));
  }
  return fmt::format("{{{}}}\n", fmt::join(entries, ", "));
}

}  // namespace

Invocation parse_arguments(int argc, char** argv) {
  CLI::App app("Runs a Hugging Face checkpoint, as downloaded, split over any number of MPI ranks.", "shoal");
  app.get_formatter()->column_width(38);
  app.set_version_flag("--version", fmt::format("shoal {}", version()));
  app.require_subcommand(0, 1);
  Invocation result;
  add_command<Generate>(app, "generate", result);
  add_command<ShowPlan>(app, "plan", result);
  add_command<Inspect>(app, "inspect", result);
  add_command<Doctor>(app, "doctor", result);
  add_command<Convert>(app, "convert", result);
  add_command<Synth>(app, "synth", result);
  // An option's callback runs once all words are read, and before CLI11 looks for missing flags.
  for (CLI::App* command : app.get_subcommands({})) {
    const auto apply = [command](const std::string& path) { apply_config_file(*command, path); };
    add_text(*command, "--config", "FILE", "A TOML file of flags; the command line wins", apply);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text, text);
    return {ShowText{text.str()}};
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    fail("{}; see `shoal {}--help`", error.what(), chosen.empty() ? "" : chosen.front()->get_name() + " ");
  }
  if (app.get_subcommands().empty()) {
    fail("give a command: generate, plan, inspect, doctor, convert or synth; see `shoal --help`");
  }
  const CLI::App& command = *app.get_subcommands().front();
  if (command.count("--show-settings") > 0) result.command = ShowText{settings_of(command)};
  return result;
}

}  // namespace shoal::cli
