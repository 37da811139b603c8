#include "apps/cli/flag_groups.h"

#include <nlohmann/json.hpp>

#include "engine/option_limits.h"
#include "engine/request_json.h"
#include "models/cogwam/config.h"
#include "models/shared/grid_images.h"

namespace shoal::cli {

void add_companions(Flags& flags, EngineOptions& engine) {
  flags.add_string("--base-vlm", "DIR|org/name", engine.base_vlm,
                   "For CogWAM: its planner's configuration and tokenizer");
  flags.add_string("--dino", "DIR|org/name", engine.dino, "For CogWAM: DINOv3");
}

void add_model(Flags& flags, EngineOptions& engine) {
  flags.add_string("--model", "DIR|org/name", engine.model,
                   "A checkpoint folder, or a model in the Hugging Face cache");
  flags.add_string("--tokenizer", "DIR|org/name", engine.tokenizer,
                   "Take the tokenizer and chat template from here");
  flags.add_string("--name-map", "FILE", engine.name_map, "For weights under Paddle's automatic names");
  add_companions(flags, engine);
}

void add_num_steps(Flags& flags, std::optional<int64_t>& num_steps) {
  flags.add_number<int64_t>("--num-steps", num_steps,
                            "Of a policy's flow from noise to actions (default: its own)", 1,
                            cogwam::kMaxFlowSteps);
}

void add_quantize(Flags& flags, std::optional<QuantType>& quantize) {
  flags.add_choice<QuantType>("--quantize", quantize, {{"nf4", QuantType::nf4}, {"fp4", QuantType::fp4}},
                              "Quantize the decoder's matrices to 4 bits");
}

void add_device_flags(Flags& flags, EngineOptions& engine) {
  flags.add_choice<DeviceChoice>(
      "--device", engine.device,
      {{"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}},
      "What to compute on (default: auto)");
  flags.add_number<int>("--threads", engine.threads, "Per rank (default: its share of its CPUs)", 1,
                        kMaxThreads);
}

void add_placement_flags(Flags& flags, EngineOptions& engine) {
  add_model(flags, engine);
  flags.require("--model");
  add_quantize(flags, engine.quantize);
  flags.add_choice<Precision>("--precision", engine.precision,
                              {{"fast", Precision::fast}, {"f32", Precision::f32}},
                              "f32 is for checking (default: fast)");
  flags.add_switch("--reproducible", engine.reproducible,
                   "The same bits on any layout, batch and cache, at some cost in speed");
  add_device_flags(flags, engine);
  flags.add_number<double>(
      "--gpu-memory-utilization", engine.gpu_memory_utilization,
      fmt::format("The part of a GPU's free memory to use (default: {})", engine.gpu_memory_utilization),
      kLeastGpuMemoryPart, 1);
  flags.add_number<int>("--tp", engine.tp, "Ranks in a tensor-parallel group (default: planned)", 1,
                        kMaxRanks);
  flags.add_number<int>("--pp", engine.pp, "Pipeline stages (default: planned)", 1, kMaxRanks);
  flags.add_number<int>("--dp", engine.dp, "Replicas (default: planned)", 1, kMaxRanks);
  flags.add_choice<Objective>("--optimize", engine.optimize,
                              {{"latency", Objective::latency}, {"throughput", Objective::throughput}},
                              "What to plan for (default: throughput with --input or --data, else latency)");
  flags.add_number<int64_t>("--max-model-len", engine.max_model_len,
                            "Tokens of prompt and completion (default: the model's, if it fits)", 2,
                            kMaxContext);
  flags.add_number<int64_t>("--max-num-seqs", engine.max_num_seqs,
                            "Requests that a replica runs at once (default: 16 for each stage)", 1,
                            kMaxBatch);
  flags.add_number<int64_t>("--max-num-batched-tokens", engine.max_num_batched_tokens,
                            "Tokens in a step (default: 256, or 64 with stages; on GPUs up to 2048)", 1,
                            kMaxBatch);
  flags.add_number<int64_t>("--kv-cache-tokens", engine.kv_cache_tokens,
                            "Of a replica (default: a full context for each request, if that fits)", 2,
                            kMaxContext);
  flags.add_number<int64_t>("--max-crops", engine.max_crops,
                            "Molmo's tiles per image (default: the checkpoint's)", 1, kMaxBatch);
  flags.add_number<int64_t>("--min-pixels", engine.min_pixels,
                            "PaddleOCR-VL and Qwen3.5 enlarge smaller images (default: the checkpoint's)", 1,
                            kMaxGridPixels);
  flags.add_number<int64_t>("--max-pixels", engine.max_pixels,
                            "They shrink larger ones (default: the checkpoint's)", 1, kMaxGridPixels);
  flags.add_number<int64_t>("--max-request-pixels", engine.max_request_pixels,
                            "Leave room for requests that set a max_pixels of this much", 1, kMaxGridPixels);
}

void add_engine_flags(Flags& flags, EngineOptions& engine) {
  add_placement_flags(flags, engine);
  flags.add_switch("--enforce-eager", engine.enforce_eager, "Decode without CUDA graphs");
  flags.add_switch("--enable-prefix-caching,!--no-enable-prefix-caching", engine.enable_prefix_caching,
                   fmt::format("Reuse what requests begin with alike (default: {})",
                               engine.enable_prefix_caching ? "on" : "off"));
  flags.add_number<int64_t>("--speculate", engine.speculate,
                            "Guess up to N tokens at once from the text so far, and check them", 0,
                            kMaxDraftTokens);
  flags.add_string("--trace", "FILE", engine.trace, "Write each rank's timeline, for Perfetto");
  flags.add_switch("--allow-paging", engine.allow_paging,
                   "On CPUs, run a model that exceeds the memory by reading it at every step");
}

void add_cluster_flags(Flags& flags, ClusterFlags& cluster) {
  flags.add_string("--cluster", "FILE", cluster.file, "A cluster file, as `doctor` writes");
  flags.add_number<int>("--ranks", cluster.ranks, "Number of equal ranks (default: tp x pp x dp)", 1,
                        kMaxRanks);
  flags.add_number<int>("--nodes", cluster.nodes, "Nodes that they are spread over (default: 1)", 1,
                        kMaxRanks);
  flags.add_string("--memory", "SIZE", cluster.memory, "Memory of each, such as 24GiB (default: unlimited)");
  for (const char* flag : {"--ranks", "--nodes", "--memory"}) flags.excludes(flag, "--cluster", nullptr);
}

void add_generation_flags(Flags& flags, GenerationOptions& options, std::string_view usual_max_tokens) {
  flags.add_number<int64_t>("--max-tokens", options.max_tokens,
                            fmt::format("Longest completion (default: {})", usual_max_tokens));
  flags.add_number<double>("--temperature", options.temperature, "0 is greedy (default: the checkpoint's)");
  flags.add_number<double>("--top-p", options.top_p,
                           "Draw from the likeliest tokens with this much probability");
  flags.add_number<int64_t>("--top-k", options.top_k, "Draw from this many tokens; 0 is all");
  flags.add_number<double>("--repetition-penalty", options.repetition_penalty,
                           "Above 1, tokens already seen are less likely");
  flags.add_number<double>("--min-p", options.min_p,
                           "Drop tokens less likely than this part of the likeliest");
  flags.add_number<double>("--presence-penalty", options.presence_penalty,
                           "Subtracted from the logit of each token in the output");
  flags.add_number<double>("--frequency-penalty", options.frequency_penalty,
                           "Subtracted from a token's logit for each time it is in the output");
  flags.add_number<int64_t>("--no-repeat-ngram-size", options.no_repeat_ngram_size,
                            "No run of N tokens may occur twice");
  flags.add_text("--logit-bias", "JSON", R"(Added to the logits of token ids, as in {"42": -100})",
                 [&options](const std::string& text) {
                   const Json line = {{"logit_bias", parse_json(text, "--logit-bias")}};
                   options = read_options(JsonObject::of(line, "--logit-bias"), options);
                 });
  flags.add_list("--bad-words", "TEXT", options.bad_words, "Never write this word");
  flags.add_number<int64_t>("--seed", options.seed,
                            "Makes the run repeatable; each request gets a seed from it");
  flags.add_number<int64_t>("--min-tokens", options.min_tokens, "Shortest output that may stop");
  flags.add_list("--stop", "TEXT", options.stop, "End the completion before this text");
  flags.allow_line_breaks("--stop");
  flags.add_token_ids("--stop-token-ids", options.stop_token_ids, "End the output at these tokens too");
  flags.add_number<int64_t>("--stop-repeats", options.stop_repeats,
                            "End a completion that says the same N times in a row");
  flags.add_switch("--ignore-eos", options.ignore_eos, "Go on past the model's stop tokens");
  flags.add_choice<bool>("--enable-thinking", options.enable_thinking, {{"true", true}, {"false", false}},
                         "For chat templates that ask, such as Qwen's (default: the template's)");
  flags.add_choice<std::string>("--template-version", options.template_version,
                                {{"chat", "chat"}, {"vqa", "vqa"}, {"base", "base"}},
                                "CogVLM's prompt format (default: the checkpoint's)");
  flags.add_choice<TableFormat>("--table-format", options.table_format, table_formats_by_name(),
                                "Rewrite a table of PaddleOCR-VL's (default: otsl, its own tags)");
  flags.add_switch("--skip-special-tokens,!--no-skip-special-tokens", options.skip_special_tokens,
                   "Leave them out of the text (default: on)");
}

void add_line_flags(Flags& flags, GenerationOptions& options) {
  flags.add_switch("--raw", options.raw, "Put no chat format around the prompt");
  flags.add_switch("--logprobs", options.logprobs, "Report the log-probability of each output token");
  flags.add_number<int64_t>("--top-logprobs", options.top_logprobs,
                            "Report this many best tokens at each step");
  flags.add_switch("--prompt-logprobs", options.prompt_logprobs,
                   "Report the log-probability of each prompt token");
  flags.add_switch("--return-prompt-ids", options.return_prompt_ids, "Report the prompt's token ids");
}

void add_output_folder(Flags& flags, std::string& output, std::string& max_shard_size) {
  flags.add_string("--output", "DIR", output, "A new or empty folder");
  flags.require("--output");
  flags.add_string("--max-shard-size", "SIZE", max_shard_size,
                   fmt::format("Start a new file after this much (default: {})", max_shard_size));
}

void add_run_flags(Flags& flags, RequestCommand& command) {
  flags.add_switch("--retry-failed", command.retry_failed,
                   "Run the items again that failed in an earlier run");
  flags.add_string("--rank-stats", "FILE", command.rank_stats, "Write what each rank read and held, as JSON");
  flags.begin_group("Model");
  add_engine_flags(flags, command.engine);
}

void add_request_flags(Flags& flags, RequestCommand& command) {
  add_run_flags(flags, command);
  flags.begin_group("Generation");
  add_generation_flags(flags, command.generation, "the checkpoint's, or what the context holds");
  add_line_flags(flags, command.generation);
}

}  // namespace shoal::cli
