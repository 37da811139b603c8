#include "apps/cli/command_flags.h"

#include "apps/cli/flag_groups.h"
#include "apps/eval/metric.h"
#include "base/units.h"
#include "engine/option_limits.h"

namespace shoal::cli {
namespace {

constexpr int64_t kMaxBodyBytes = int64_t{1} << 32;

void add_column_flags(Flags& flags, eval::Task& task) {
  flags.add_string("--id-column", "NAME", task.id_column, "Default: id, index, question_id or questionId");
  flags.add_string("--prompt-column", "NAME", task.prompt_column, "Default: prompt, question, query or text");
  flags.add_string("--image-column", "NAME", task.image_column,
                   "Default: images, image, image_path or image_url");
  flags.add_string("--answer-column", "NAME", task.answer_column,
                   "Default: answers or answer; points for pointing");
  flags.add_string("--choices-column", "NAME", task.choices_column,
                   "Default: choices, options, or A, B and so on");
  flags.add_string("--image-folder", "DIR", task.image_folder,
                   "Where paths start (default: the data's folder)");
  flags.add_string("--prompt-template", "TEXT", task.prompt_template,
                   "A prompt with {column} and {choices} to fill in");
  flags.add_string("--choice-template", "TEXT", task.choice_template,
                   "A line of {choices} (default: {letter}. {text})");
  flags.add_string("--label-template", "TEXT", task.label_template,
                   "The prompt for choices that are a diagram's letter labels, as in AI2D");
  for (const char* flag : {"--prompt-template", "--choice-template", "--label-template"}) {
    flags.allow_line_breaks(flag);
  }
  flags.add_list("--data-column", "NAME", task.data_columns,
                 "Only copy this column to the results, whatever it looks like");
  flags.add_list("--setting-column", "NAME", task.setting_columns,
                 "This column, such as temperature, is a setting of each request");
  flags.add_choice<bool>("--answer-format", task.has_answer_lists, {{"text", false}, {"list", true}},
                         "Whether a table's ['a', 'b'] is one answer or lists several");
}

}  // namespace

void declare(Flags& flags, JobOptions& job) {
  constexpr double kMaxSeconds = 1e7;
  const auto add_seconds = [&](const std::string& flag, double& target, std::string_view help) {
    flags.add_number<double>(flag, target, fmt::format("{} (default: {})", help, target), 0, kMaxSeconds,
                             "SECONDS");
  };
  flags.begin_group("Job");
  flags.add_string("--interface", "NAME|SUBNET", job.interface,
                   "The network between nodes (default: chosen)");
  add_seconds("--start-timeout", job.start_timeout, "For all ranks to start; 0 is none");
  add_seconds("--heartbeat-timeout", job.heartbeat_timeout, "Of silence that ends the job; 0 is none");
  add_seconds("--stall-timeout", job.stall_timeout, "Without progress in a step or a read; 0 is none");
  add_seconds("--drain-timeout", job.drain_timeout, "For requests to finish after SIGUSR1");
}

void declare(Flags& flags, Generate& generate) {
  flags.describe(
      "Answer a prompt, or a file of requests",
      "Example:\n  mpirun -np 4 shoal generate --model molmo-nf4 --tp 2 --pp 2 --image hall.jpg --prompt "
      "\"Point to the door.\"");
  flags.add_string("--prompt", "TEXT", generate.prompt, "The prompt; the completion is streamed");
  flags.add_list("--image", "FILE", generate.images, "A JPEG, PNG, WebP or TIFF for the prompt");
  flags.needs("--image", "--prompt");
  flags.add_string("--input", "FILE|DIR", generate.input,
                   "Requests as JSON Lines (- is standard input), or images for --prompt");
  flags.excludes("--input", "--prompt", [](const std::string& input) {
    std::error_code absent;
    return std::filesystem::is_directory(input, absent);
  });
  flags.add_string("--output", "FILE", generate.output, "Where results go (default: standard output)");
  flags.add_switch("--json", generate.json, "Give the prompt's result as a JSON line");
  add_request_flags(flags, generate);
}

void declare(Flags& flags, Act& act) {
  flags.describe("Get a robot's actions from a CogWAM policy",
                 "Example:\n  shoal-run -n 2 act --model cogwam --base-vlm rynnbrain --dino dinov3 --input "
                 "steps.jsonl --output actions.jsonl");
  flags.add_string("--input", "FILE", act.input, "Requests as JSON Lines (- is standard input)");
  flags.require("--input");
  flags.add_string("--output", "FILE", act.output, "Where results go (default: standard output)");
  add_num_steps(flags, act.num_steps);
  flags.add_number<int64_t>("--seed", act.generation.seed, "Of the noise, as in PyTorch");
  flags.add_switch("--return-prompt-ids", act.generation.return_prompt_ids, "Report the prompt's token ids");
  flags.add_switch("--json", act.json, "Results are JSON in any case");
  add_run_flags(flags, act);
}

void declare(Flags& flags, Evaluate& evaluate) {
  flags.describe("Score a model on a data set; the same command resumes",
                 "Example:\n  shoal-run -n 4 eval --config configs/tasks/docvqa.toml --model molmo-nf4 "
                 "--data DocVQA_VAL.tsv --output docvqa");
  eval::Task& task = evaluate.task;
  flags.add_string("--data", "FILE", task.data, "JSON Lines, a JSON array, CSV or TSV");
  flags.require("--data");
  flags.add_string("--output", "DIR", evaluate.output, "The folder for the journal and the results");
  flags.require("--output");
  flags.add_choice<eval::Metric>("--metric", task.metric, eval::metrics_by_name(),
                                 "Not needed without answers");
  flags.add_choice<bool>("--choose-by", task.by_likelihood, {{"letter", false}, {"likelihood", true}},
                         "For multiple_choice (default: letter)");
  flags.add_choice<eval::Scoring>(
      "--scoring", task.scoring, {{"standard", eval::Scoring::standard}, {"molmo", eval::Scoring::molmo}},
      "Whose rules to score by: the metric's authors', or those of Molmo's paper (default: standard)");
  add_num_steps(flags, task.num_steps);
  flags.add_number<int64_t>("--limit", task.limit, "Only the first N items", 1);
  flags.add_list("--group-by", "COLUMN", task.group_by, "Also score each value of this column");
  flags.add_string("--submission-id", "KEY", task.submission_id,
                   fmt::format("The id's key in submission.json (default: {})", task.submission_id));
  flags.add_switch("--json", evaluate.json, "Print the summary as JSON");
  add_request_flags(flags, evaluate);
  flags.begin_group("Columns");
  add_column_flags(flags, task);
}

void declare(Flags& flags, Serve& serve) {
  flags.describe("Serve OpenAI's API, or a CogWAM policy's WebSocket",
                 "Example:\n  shoal-run -n 4 serve --model molmo-nf4 --port 8000");
  server::ServerOptions& options = serve.serving;
  flags.add_string("--host", "ADDRESS", options.host,
                   fmt::format("To listen on; 0.0.0.0 is all (default: {})", options.host));
  flags.add_number<int>("--port", options.port, "0 takes a free one (default: 8000, or 7777 for a policy)", 0,
                        65535);
  flags.add_string("--api-key", "KEY", options.api_key,
                   "Clients must send it. SHOAL_API_KEY keeps it out of `ps`");
  flags.add_list("--allowed-origins", "URL,...", options.allowed_origins,
                 "Web origins that may call the server, and whose hosts may name it; * is all");
  flags.add_string("--served-model-name", "NAME", options.served_model_name, "Default: --model");

  flags.begin_group("Limits");
  const auto add_limit = [&](const std::string& flag, int64_t& target, std::string_view help, int64_t least,
                             int64_t most) {
    flags.add_number<int64_t>(flag, target, fmt::format("{} (default: {})", help, target), least, most);
  };
  flags.add_text("--max-body-size", "SIZE",
                 fmt::format("Of a request (default: {})", format_bytes(options.max_body_size)),
                 [&options](const std::string& text) {
                   options.max_body_size = blaming("--max-body-size", [&] { return parse_bytes(text); });
                   if (options.max_body_size < 1 || options.max_body_size > kMaxBodyBytes) {
                     fail("--max-body-size must be from 1 byte to 4GiB, not {}", text);
                   }
                 });
  add_limit("--max-image-pixels", options.max_image_pixels, "Of a request's images together", 1,
            kMaxBodyBytes);
  add_limit("--max-connections", options.max_connections, "Open at once", 1, 1 << 20);
  add_limit("--max-queued-requests", options.max_queued_requests, "Beyond those that run", 0, 1 << 20);
  flags.add_number<double>(
      "--client-timeout", options.client_timeout,
      fmt::format("For an idle or stalled connection (default: {})", options.client_timeout), 0.1, 1e6,
      "SECONDS");

  flags.begin_group("Model");
  add_engine_flags(flags, serve.engine);
  flags.begin_group("Defaults for requests");
  add_generation_flags(flags, options.generation, "16, or in a chat the checkpoint's or the context");
  add_num_steps(flags, options.num_steps);
}

void declare(Flags& flags, Bench& bench) {
  flags.describe("Measure a model's speed on this layout",
                 "Example:\n  shoal-run -n 2 bench --model molmo-nf4 --input-len 128,2048 --batch-size 1,16 "
                 "--output speed.csv");
  flags.add_counts("--input-len", bench.input_lens, "Tokens of random prompts", kMaxContext);
  flags.add_counts("--output-len", bench.output_lens, "Tokens of their completions", kMaxContext);
  flags.add_counts("--batch-size", bench.batch_sizes, "Requests under way at once", kMaxBatch);
  flags.add_string("--input", "FILE", bench.input, "Requests as JSON Lines, in place of random ones");
  for (const char* flag : {"--input-len", "--output-len"}) flags.excludes(flag, "--input", nullptr);
  flags.add_number<int64_t>("--num-iters-warmup", bench.warm_ups,
                            fmt::format("Rounds that are not counted (default: {})", bench.warm_ups), 0,
                            kMaxBatch);
  flags.add_number<int64_t>("--num-iters", bench.rounds,
                            fmt::format("Rounds that are (default: {})", bench.rounds), 1, kMaxBatch);
  flags.add_list("--output", "FILE", bench.outputs, "Also write .json, .csv or .h5");
  flags.add_switch("--json", bench.json, "Print JSON");
  flags.begin_group("Model");
  add_engine_flags(flags, bench.engine);
  flags.begin_group("Generation, which is greedy unless set");
  add_generation_flags(flags, bench.generation, "--output-len, or as in generate");
}

void declare(Flags& flags, ShowPlan& plan) {
  flags.describe("Show how a model would be placed, without loading it",
                 "Example:\n  shoal plan --model molmo-nf4 --device cuda --ranks 2 --memory 24GiB");
  add_cluster_flags(flags, plan.cluster);
  TypicalRequest& request = plan.request;
  flags.add_number<int64_t>("--input-len", request.prompt_tokens,
                            fmt::format("The prompt to plan for (default: {})", request.prompt_tokens), 1,
                            kMaxContext);
  flags.add_number<int64_t>("--output-len", request.decode_tokens,
                            fmt::format("Its completion (default: {})", request.decode_tokens), 1,
                            kMaxContext);
  flags.add_text("--svg", "[FILE]", "Draw the placement (default: on standard output)",
                 [&plan](const std::string& file) { plan.svg = file.empty() ? "-" : file; });
  flags.add_switch("--json", plan.json, "Print JSON");
  add_engine_flags(flags, plan.engine);
}

void declare(Flags& flags, Inspect& inspect) {
  flags.describe("Describe and check a checkpoint",
                 "Example:\n  shoal inspect --model HuggingFaceTB/SmolLM2-135M-Instruct");
  add_model(flags, inspect.engine);
  flags.require("--model");
  flags.add_string("--tensor-list", "FILE", inspect.tensor_list,
                   "Check this list of names or shapes, in place of the weights");
  flags.add_switch("--json", inspect.json, "Print JSON");
}

void declare(Flags& flags, Doctor& doctor) {
  flags.describe("Check the job's ranks and measure their links",
                 "Example:\n  shoal-run --hosts a:4,b:4 doctor --model molmo-nf4 --write-cluster ours.toml");
  add_model(flags, doctor.engine);
  add_device_flags(flags, doctor.engine);
  flags.add_string("--write-cluster", "FILE", doctor.write_cluster, "Write a file for `plan --cluster`");
  flags.add_switch("--json", doctor.json, "Print JSON");
}

void declare(Flags& flags, Convert& convert) {
  flags.describe("Quantize a checkpoint for bitsandbytes, or pre-split it into a file per rank",
                 "Examples:\n  shoal convert --model molmo-bf16 --quantize nf4 --output molmo-nf4\n"
                 "  shoal convert --model molmo-nf4 --tp 4 --pp 2 --output molmo-4x2");
  add_output_folder(flags, convert.output, convert.max_shard_size);
  flags.add_switch("--double-quant", convert.double_quant, "Quantize the scales too, which saves 8%");
  add_placement_flags(flags, convert.engine);
  add_cluster_flags(flags, convert.cluster);
}

void declare(Flags& flags, Synth& synth) {
  flags.describe("Write a checkpoint with random weights from a configuration",
                 "Example:\n  shoal synth --model molmo-nf4 --layers 4 --output molmo-4-layers");
  flags.add_string("--model", "DIR|FILE|org/name", synth.engine.model,
                   "A config.json, or a model that has one");
  flags.require("--model");
  add_companions(flags, synth.engine);
  add_output_folder(flags, synth.output, synth.max_shard_size);
  flags.add_number<int64_t>("--layers", synth.layers, "Keep only this many decoder layers", 1, kMaxBatch);
  add_quantize(flags, synth.quantize);
  flags.add_number<uint64_t>("--seed", synth.seed, "The same seed gives the same weights (default: 0)");
}

}  // namespace shoal::cli
