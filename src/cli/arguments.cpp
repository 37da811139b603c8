// Every flag is declared here, so that CLI11's heavy header is compiled once.

#include <CLI/CLI.hpp>

#include <charconv>
#include <map>
#include <sstream>

#include "cli/commands.h"
#include "core/error.h"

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
void add_number(CLI::App& command, const std::string& flag, Target& target, const std::string& help,
                Number least = std::numeric_limits<Number>::lowest(),
                Number most = std::numeric_limits<Number>::max()) {
  constexpr bool kIsWhole = std::is_integral_v<Number>;
  add_text(command, flag, kIsWhole ? "N" : "F", help, [=, &target](const std::string& text) {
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

void add_model(CLI::App& command, std::string& model) {
  add_string(command, "--model", "DIR|org/name", model,
             "A checkpoint folder, or a model in the Hugging Face cache")
      ->required();
}

void add_quantize(CLI::App& command, std::optional<QuantType>& quantize) {
  add_choice<QuantType>(command, "--quantize", quantize, {{"nf4", QuantType::nf4}, {"fp4", QuantType::fp4}},
                        "Quantize the decoder's matrices to 4 bits");
}

void add_engine_flags(CLI::App& command, EngineOptions& engine) {
  add_model(command, engine.model);
  add_string(command, "--tokenizer", "DIR", engine.tokenizer,
             "Take the tokenizer and chat template from here");
  add_quantize(command, engine.quantize);
  add_choice<Precision>(command, "--precision", engine.precision,
                        {{"fast", Precision::fast}, {"f32", Precision::f32}},
                        "f32 is for checking (default: fast)");
  add_choice<DeviceChoice>(
      command, "--device", engine.device,
      {{"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}},
      "What to compute on (default: auto)");
  add_number<double>(
      command, "--gpu-memory-utilization", engine.gpu_memory_utilization,
      fmt::format("The part of a GPU's free memory to use (default: {})", engine.gpu_memory_utilization),
      0.01, 1);
  command.add_flag("--enforce-eager", engine.enforce_eager, "Decode without CUDA graphs");
  add_number<int>(command, "--threads", engine.threads, "Per rank (default: its share of its CPUs)", 1,
                  kMaxThreads);
  add_number<int>(command, "--tp", engine.tp, "Ranks in a tensor-parallel group (default: planned)", 1,
                  kMaxRanks);
  add_number<int>(command, "--pp", engine.pp, "Pipeline stages (default: planned)", 1, kMaxRanks);
  add_number<int>(command, "--dp", engine.dp, "Replicas; must be 1", 1, kMaxRanks);
  add_number<int64_t>(command, "--max-model-len", engine.max_model_len,
                      "Tokens of prompt and reply (default: the model's, if it fits)", 2, kMaxContext);
  add_number<int64_t>(command, "--max-num-seqs", engine.max_num_seqs,
                      fmt::format("Requests that run at once (default: {})", engine.max_num_seqs), 1,
                      kMaxBatch);
  add_number<int64_t>(command, "--max-num-batched-tokens", engine.max_num_batched_tokens,
                      "Tokens in a step (default: 256; on GPUs up to 2048)", 1, kMaxBatch);
  add_number<int64_t>(command, "--max-crops", engine.max_crops,
                      "Molmo's tiles per image (default: the checkpoint's)", 1, kMaxBatch);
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
  command.add_flag("--json", generate.json, "Give the prompt's result as a JSON line");
  add_engine_flags(command, generate.engine);
  add_generation_flags(command, generate.generation);
}

void declare(CLI::App& command, ShowPlan& plan) {
  command.description("Show how a model would be placed, without loading it");
  command.footer("Example:\n  shoal plan --model molmo-nf4 --device cuda --ranks 2 --memory 24GiB");
  add_number<int>(command, "--ranks", plan.ranks, "Number of ranks (default: tp x pp)", 1, kMaxRanks);
  add_string(command, "--memory", "SIZE", plan.memory,
             "Memory of each rank, such as 24GiB (default: unlimited)");
  command.add_flag("--json", plan.json, "Print JSON");
  add_engine_flags(command, plan.engine);
}

void declare(CLI::App& command, Inspect& inspect) {
  command.description("Describe and check a checkpoint");
  command.footer("Example:\n  shoal inspect --model HuggingFaceTB/SmolLM2-135M-Instruct");
  add_model(command, inspect.model);
  command.add_flag("--json", inspect.json, "Print JSON");
}

void declare(CLI::App& command, Synth& synth) {
  command.description("Write a checkpoint with random weights from a configuration");
  command.footer("Example:\n  shoal synth --model molmo-nf4 --layers 4 --output molmo-4-layers");
  add_string(command, "--model", "DIR|FILE|org/name", synth.model, "A config.json, or a model that has one")
      ->required();
  add_string(command, "--output", "DIR", synth.output, "A new or empty folder")->required();
  add_number<int64_t>(command, "--layers", synth.layers, "Keep only this many decoder layers", 1, kMaxBatch);
  add_quantize(command, synth.quantize);
  add_number<uint64_t>(command, "--seed", synth.seed, "The same seed gives the same weights (default: 0)");
  add_string(command, "--max-shard-size", "SIZE", synth.max_shard_size,
             "Start a new file after this much (default: 5GB)");
}

template <typename Chosen>
void add_command(CLI::App& app, const std::string& name, Command& result) {
  const auto chosen = std::make_shared<Chosen>();
  CLI::App& command = *app.add_subcommand(name);
  declare(command, *chosen);
  command.callback([chosen, &result] { result = *chosen; });
}

}  // namespace

Command parse_arguments(int argc, char** argv) {
  CLI::App app("Runs a Hugging Face checkpoint, as downloaded, split over any number of MPI ranks.", "shoal");
  app.get_formatter()->column_width(38);
  app.set_version_flag("--version", "shoal " SHOAL_VERSION);
  app.require_subcommand(0, 1);
  Command result;
  add_command<Generate>(app, "generate", result);
  add_command<ShowPlan>(app, "plan", result);
  add_command<Inspect>(app, "inspect", result);
  add_command<Synth>(app, "synth", result);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text, text);
    return ShowText{text.str()};
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    fail("{}; see `shoal {}--help`", error.what(), chosen.empty() ? "" : chosen.front()->get_name() + " ");
  }
  if (app.get_subcommands().empty()) {
    fail("give a command: generate, plan, inspect or synth; see `shoal --help`");
  }
  return result;
}

}  // namespace shoal::cli
