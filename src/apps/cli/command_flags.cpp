#include "apps/cli/command_flags.h"

#include <filesystem>

#include "engine/options.h"
#include "engine/reply_options.h"
#include "models/interface/policy.h"

namespace shoal::cli {
namespace {

constexpr std::string_view kOutputHelp = "Write the results to this file; - is standard output";

void add_model(Flags& flags, EngineOptions& engine, OptionTraits left_out = 0) {
  flags.begin_group("Model");
  flags.add(engine, engine_options(), left_out);
  flags.require("--model");
}

void add_generation(Flags& flags, GenerationOptions& generation,
                    const OptionTable<GenerationOptions>& table = generation_options(),
                    OptionTraits left_out = 0) {
  flags.add(generation, table, left_out);
  for (const auto* key = kConstraintKeys.begin(); key != kConstraintKeys.end(); ++key) {
    for (const std::string_view other : std::span(kConstraintKeys.begin(), key)) {
      flags.excludes("--" + with_dashes(*key), "--" + with_dashes(other), nullptr);
    }
  }
}

void add_json(Flags& flags, bool& json, std::string help = "Print JSON in place of text") {
  flags.add_flag({.name = "json",
                  .type = takes::toggle(),
                  .help = std::move(help),
                  .store = [&json](const OptionValue& value) { json = std::get<bool>(value); }});
}

void add_run(Flags& flags, RequestCommand& command) {
  flags.add(command, {{"retry_failed", &RequestCommand::retry_failed, takes::toggle(),
                       "When resuming, run the items again that failed"},
                      {"rank_stats", &RequestCommand::rank_stats, takes::text("FILE"),
                       "Write each rank's load time, disk reads and memory as JSON"}});
  add_model(flags, command.engine);
}

void add_task_choice(Flags& flags, TaskChoice& choice, OptionTraits of_tasks) {
  flags.add(choice, {{"suite", &TaskChoice::suite, takes::text("NAME|FILE"),
                      "All tasks of a suite: one of configs/suites, or your own"},
                     {"task",
                      &TaskChoice::task_names,
                      takes::texts("NAME|FILE,..."),
                      "A task of configs/tasks, or your own; with --suite, only this of its tasks",
                      of_tasks,
                      {"tasks"}}});
}

void add_cluster(Flags& flags, ClusterFlags& cluster) {
  flags.add(cluster, {{"cluster", &ClusterFlags::file, takes::text("FILE"),
                       "Plan for the cluster in this file, as `doctor` writes it"},
                      {"ranks", &ClusterFlags::ranks, takes::integer(1, kMaxRanks),
                       "Plan for this many equal ranks (default: tp x pp x dp)"},
                      {"nodes", &ClusterFlags::nodes, takes::integer(1, kMaxRanks),
                       "Plan for ranks on this many nodes (default: 1)"},
                      {"memory", &ClusterFlags::memory, takes::text("SIZE"),
                       "Plan for this much memory per rank, such as 24GiB (default: unlimited)"}});
  for (const char* flag : {"--ranks", "--nodes", "--memory"}) flags.excludes(flag, "--cluster", nullptr);
}

void add_output_folder(Flags& flags, WritingCommand& command) {
  flags.add(command, {{"output", &WritingCommand::output, takes::text("DIR"),
                       "Write the checkpoint to this folder, which must be new or empty"},
                      {"max_shard_size", &WritingCommand::max_shard_size, takes::text("SIZE"),
                       "Start a new safetensors file after this much"}});
  flags.require("--output");
}

}  // namespace

void declare(Flags& flags, JobOptions& job) {
  const OptionType seconds = takes::real(0, 1e7, "SECONDS");
  flags.begin_group("Job");
  flags.add(job, {{"interface", &JobOptions::interface, takes::text("NAME|SUBNET"),
                   "The network interface between nodes (default: chosen)"},
                  {"start_timeout", &JobOptions::start_timeout, seconds,
                   "End the job unless all ranks start in this time; 0 waits for ever"},
                  {"heartbeat_timeout", &JobOptions::heartbeat_timeout, seconds,
                   "End the job if a rank is silent for this long; 0 waits for ever"},
                  {"stall_timeout", &JobOptions::stall_timeout, seconds,
                   "End the job if a step or a read stalls for this long; 0 waits for ever"},
                  {"drain_timeout", &JobOptions::drain_timeout, seconds,
                   "After SIGUSR1, give running requests this long to finish"}});
}

void declare(Flags& flags, Generate& generate) {
  flags.describe("Answer a prompt, or a file of requests",
                 "Example:\n  mpirun -np 4 shoal generate --model MODEL --tp 2 --pp 2 --image hall.jpg "
                 "--prompt \"Where is the door?\"");
  flags.add(generate, {{"prompt", &Generate::prompt, takes::text("TEXT"),
                        "The prompt to answer; the output is streamed"},
                       {"image", &Generate::images, takes::texts("FILE"),
                        "A JPEG, PNG, WebP or TIFF image to go with the prompt"},
                       {"input", &Generate::input, takes::text("FILE|DIR"),
                        "Requests as JSON Lines, an OpenAI batch file (- is standard input), or a folder of "
                        "images for --prompt"},
                       {"output", &Generate::output, takes::text("FILE"), kOutputHelp}});
  flags.needs("--image", "--prompt");
  flags.excludes("--input", "--prompt", [](const std::string& input) {
    std::error_code absent;
    return std::filesystem::is_directory(input, absent);
  });
  add_json(flags, generate.json, "Print the prompt's result as a JSON line");
  add_run(flags, generate);
  flags.begin_group("Generation");
  add_generation(flags, generate.generation);
}

void declare(Flags& flags, Chat& chat) {
  flags.describe("Have a conversation in the terminal",
                 "Example:\n  shoal chat MODEL --tensor-parallel-size 2 --image hall.jpg");
  flags.add(chat, {{"system", &Chat::system, takes::text("TEXT"), "A system message", 0, {"system_prompt"}},
                   {"image", &Chat::images, takes::texts("FILE"), "An image to go with the first message"}});
  add_model(flags, chat.engine);
  flags.begin_group("Generation");
  OptionTable<GenerationOptions> table = generation_options();
  // Nothing here could run a tool.
  std::erase_if(table, [](const Option<GenerationOptions>& it) {
    return it.name.find("tool") != std::string_view::npos;
  });
  add_generation(flags, chat.generation, table, kShapesLine);
}

void declare(Flags& flags, Act& act) {
  flags.describe("Get a robot's actions from a policy model",
                 "Example:\n  shoal-run -n 2 act --model POLICY --input steps.jsonl --output actions.jsonl");
  flags.add(act, {{"input", &Act::input, takes::text("FILE"), "Requests as JSON Lines (- is standard input)"},
                  {"output", &Act::output, takes::text("FILE"), kOutputHelp}});
  flags.require("--input");
  flags.add(act.observation, observation_options());
  flags.add(act.generation, {{"seed", &GenerationOptions::seed, takes::integer(),
                              "The seed of the noise that actions start from, as in PyTorch"}});
  flags.add_some(act.generation, generation_options(), {"return_prompt_ids"});
  add_json(flags, act.json, "Has no effect, since the results are always JSON");
  add_run(flags, act);
}

void declare(Flags& flags, Evaluate& evaluate) {
  flags.describe("Score a model on a data set or a suite; the same command resumes",
                 "Examples:\n  shoal-run -n 4 eval --model MODEL --task gsm8k --data data --output table\n"
                 "  shoal-run -n 4 eval --model MODEL --data questions.jsonl --metric anls --output run");
  add_task_choice(flags, evaluate, 0);
  flags.add(evaluate, {{"output", &Evaluate::output, takes::text("DIR"),
                        "Write the journal and the results to this folder"}});
  flags.add(evaluate.task, eval::task_options());
  flags.excludes("--doc-to-text", "--prompt-template", nullptr);
  flags.excludes("--doc-to-target", "--answer-column", nullptr);
  flags.excludes("--doc-to-choice", "--choices-column", nullptr);
  flags.require("--output");
  flags.add(evaluate.task.observation, observation_options());
  add_json(flags, evaluate.json, "Print the summary as JSON");
  add_run(flags, evaluate);
  flags.begin_group("Generation");
  add_generation(flags, evaluate.generation);
}

void declare(Flags& flags, Fetch& fetch) {
  flags.describe("Download and prepare the data of a task or a suite",
                 "Example:\n  shoal fetch --task gsm8k,mmlu --data data");
  add_task_choice(flags, fetch, kTakesBareWords);
  flags.add(fetch,
            {{"data",
              &Fetch::data,
              takes::text("DIR"),
              "Store each task's data in a folder inside this one",
              0,
              {"output"}},
             {"limit", &Fetch::limit, takes::integer(1), "Fetch only the first N items of each task"}});
}

void declare(Flags& flags, Compare& compare) {
  flags.describe("Test whether evaluations differ, and list the items that changed",
                 "Example:\n  shoal compare run-bf16 run-nf4 --output changes.html");
  flags.add(compare,
            {{"run", &Compare::runs, takes::texts("DIR"),
              "The output of `eval`, with or without the flag; later runs are compared with the first",
              kTakesBareWords},
             {"metric", &Compare::metric, takes::text("NAME"),
              "The figure to compare, such as multiple_choice_norm (default: the runs' first)"},
             {"output", &Compare::output, takes::text("FILE"),
              "Write the page of changed items to this file (default: compare.html)"}});
  add_json(flags, compare.json);
}

void declare(Flags& flags, Serve& serve) {
  using S = server::ServerOptions;
  constexpr double kMaxBodyBytes = int64_t{1} << 32;
  constexpr double kMaxCount = 1 << 20;
  flags.describe("Serve OpenAI's API, or a robot policy's WebSocket",
                 "Example:\n  shoal serve MODEL --tensor-parallel-size 4 --port 8000");
  flags.add(serve.serving,
            {{"host", &S::host, takes::text("ADDRESS"), "The address to listen on; 0.0.0.0 is all"},
             {"port", &S::port, takes::integer(0, 65535),
              "The port to listen on; 0 takes a free one (default: 8000, or a policy's usual port)"},
             {"api_key", &S::api_key, takes::text("KEY"),
              "A key that clients must send; set SHOAL_API_KEY to keep it out of `ps`"},
             {"allowed_origins", &S::allowed_origins, takes::texts("URL,..."),
              "Web origins that may call the server, and whose hosts may name it; * is all"},
             {"served_model_name", &S::served_model_name, takes::text("NAME"),
              "The model's name in the API (default: --model)"}});
  flags.begin_group("Limits");
  flags.add(serve.serving,
            {{"max_body_size", &S::max_body_size, takes::bytes(1, kMaxBodyBytes), "The largest request body"},
             {"max_images", &S::max_images, takes::integer(0, kMaxCount),
              "The most images in a request; vLLM's --limit-mm-per-prompt sets this too"},
             {"max_image_pixels", &S::max_image_pixels, takes::integer(1, kMaxBodyBytes),
              "The most pixels in a request's images together"},
             {"max_connections", &S::max_connections, takes::integer(1, kMaxCount),
              "The most connections that are open at once"},
             {"max_queued_requests", &S::max_queued_requests, takes::integer(0, kMaxCount),
              "The most requests that may wait for their turn"},
             {"client_timeout", &S::client_timeout, takes::real(0.1, 1e6, "SECONDS"),
              "Close a connection that is idle or stalled for this long"}});
  add_model(flags, serve.engine);
  flags.begin_group("Defaults for requests (without --max-tokens, /v1/completions generates 16)");
  add_generation(flags, serve.serving.generation, generation_options(), kShapesLine);
  flags.add(serve.serving.observation, observation_options());
}

void declare(Flags& flags, Bench& bench) {
  flags.describe("Measure a model's speed on this layout",
                 "Example:\n  shoal-run -n 2 bench --model MODEL --input-len 128,2048 --batch-size 1,16 "
                 "--output speed.csv");
  flags.add(
      bench,
      {{"input_len", &Bench::input_lens, takes::counts(kMaxContext),
        "The lengths of random prompts, in tokens"},
       {"output_len", &Bench::output_lens, takes::counts(kMaxContext),
        "The lengths of the outputs, in tokens"},
       {"batch_size", &Bench::batch_sizes, takes::counts(kMaxBatch), "How many requests run at once"},
       {"input", &Bench::input, takes::text("FILE"), "Requests as JSON Lines, in place of random prompts"},
       {"num_iters_warmup", &Bench::warm_ups, takes::integer(0, kMaxBatch),
        "Warm-up rounds, which are not timed"},
       {"num_iters", &Bench::rounds, takes::integer(1, kMaxBatch), "Rounds that are timed"},
       {"output", &Bench::outputs, takes::texts("FILE"),
        "Also write the figures to this .json, .csv or .h5 file"}});
  for (const char* flag : {"--input-len", "--output-len"}) flags.excludes(flag, "--input", nullptr);
  add_json(flags, bench.json);
  add_model(flags, bench.engine);
  flags.begin_group("Generation, which is greedy and as long as --output-len unless set");
  add_generation(flags, bench.generation, generation_options(), kShapesLine);
}

void declare(Flags& flags, ShowPlan& plan) {
  flags.describe("Show how a model would be placed, without loading it",
                 "Example:\n  shoal plan --model MODEL --device cuda --ranks 2 --memory 24GiB");
  add_cluster(flags, plan.cluster);
  flags.add(plan.request, {{"input_len", &TypicalRequest::prompt_tokens, takes::integer(1, kMaxContext),
                            "Predict speeds for prompts of this many tokens"},
                           {"output_len", &TypicalRequest::decode_tokens, takes::integer(1, kMaxContext),
                            "Predict speeds for outputs of this many tokens"}});
  flags.add_flag({.name = "svg",
                  .type = takes::text("[FILE]"),
                  .help = "Draw the placement as SVG, in this file or on standard output",
                  .store = [&plan](const OptionValue& file) {
                    plan.svg = file == OptionValue(std::string()) ? "-" : std::get<std::string>(file);
                  }});
  add_json(flags, plan.json);
  add_model(flags, plan.engine);
}

void declare(Flags& flags, Inspect& inspect) {
  flags.describe("Describe and check a checkpoint",
                 "Example:\n  shoal inspect --model HuggingFaceTB/SmolLM2-135M-Instruct");
  flags.add_some(inspect.engine, engine_options(), {}, kNamesModel);
  flags.require("--model");
  flags.add(inspect, {{"tensor_list", &Inspect::tensor_list, takes::text("FILE"),
                       "Check this list of tensor names or shapes, in place of the weights"}});
  add_json(flags, inspect.json);
}

void declare(Flags& flags, Doctor& doctor) {
  flags.describe("Check the job's ranks and measure their links",
                 "Example:\n  shoal-run --hosts a:4,b:4 doctor --model MODEL --write-cluster ours.toml");
  flags.add_some(doctor.engine, engine_options(), {"device", "threads"}, kNamesModel);
  flags.add(doctor, {{"write_cluster", &Doctor::write_cluster, takes::text("FILE"),
                      "Write a cluster file for `plan --cluster`"}});
  add_json(flags, doctor.json);
}

void declare(Flags& flags, Convert& convert) {
  flags.describe("Quantize a checkpoint for bitsandbytes, or pre-split it into a file per rank",
                 "Examples:\n  shoal convert --model MODEL --quantize nf4 --output model-nf4\n"
                 "  shoal convert --model model-nf4 --tp 4 --pp 2 --output model-4x2");
  add_output_folder(flags, convert);
  flags.add(convert, {{"double_quant", &Convert::double_quant, takes::toggle(),
                       "Quantize the scales too, which saves 8%"}});
  add_cluster(flags, convert.cluster);
  add_model(flags, convert.engine, kNotPlanned);
}

void declare(Flags& flags, Synth& synth) {
  flags.describe("Write a checkpoint with random weights from a configuration; --model may be a config.json",
                 "Example:\n  shoal synth --model MODEL --layers 4 --output four-layers");
  OptionTable<EngineOptions> model_options = engine_options();
  std::erase_if(model_options, [](const Option<EngineOptions>& it) {
    return it.name == "tokenizer" || it.name == "name_map";
  });
  flags.add_some(synth.engine, model_options, {"quantize"}, kNamesModel);
  flags.require("--model");
  add_output_folder(flags, synth);
  flags.add(synth,
            {{"layers", &Synth::layers, takes::integer(1, kMaxBatch), "Keep only this many decoder layers"}});
  flags.add_flag({.name = "seed",
                  .type = takes::text("N"),
                  .help = "The same seed gives the same weights (default: 0)",
                  .store = [&synth](const OptionValue& word) {
                    synth.seed = parse_flag_number<uint64_t>("--seed", std::get<std::string>(word));
                  }});
}

}  // namespace shoal::cli
