#include "engine/options.h"

#include "cluster/placement/cluster_spec.h"
#include "engine/reply_options.h"
#include "models/interface/prompt.h"
#include "models/registry.h"

namespace shoal {
namespace {

constexpr OptionTraits kLocalPath =
    kNamesModel | kKeepsResults | kPerRank;  // the files' contents are compared
constexpr OptionTraits kSpeedOnly = kKeepsResults | kNotPlanned;

OptionTable<EngineOptions> common_engine_options() {
  using E = EngineOptions;
  const OptionType ranks = takes::integer(1, kMaxRanks);
  const OptionType pixels = takes::integer(1, kMaxImagePixels);
  return {
      {"model", &E::model, takes::text("DIR|org/name"),
       "A checkpoint folder, or a model in the Hugging Face cache; it may also be given without the flag",
       kLocalPath},
      {"revision", &E::revision, takes::text("NAME"),
       "The branch, tag or commit of a model in the Hugging Face cache (default: main)", kLocalPath},
      {"tokenizer", &E::tokenizer, takes::text("DIR|org/name"),
       "Take the tokenizer and chat template from this model", kLocalPath},
      {"chat_template", &E::chat_template, takes::text("FILE|TEXT"),
       "A Jinja chat template to use in place of the checkpoint's", kKeepsResults | kPerRank | kNotPlanned},
      {"name_map", &E::name_map, takes::text("FILE"),
       "A JSON object that maps the stored tensor names to the usual ones", kLocalPath},
      {"lora", &E::lora, takes::text("DIR|org/name"), "Apply this LoRA adapter to all requests", kLocalPath},
      {"lora_modules", &E::lora_modules, takes::texts("NAME=DIR..."),
       "Load these LoRA adapters, of which a request may name one", kLocalPath},
      {"weight_format", &E::weight_format, takes::text("NAME"),
       "Refuse a checkpoint that is not stored in this format, such as awq or fp8", kKeepsResults},
      {"quantize",
       &E::quantize,
       takes::choice<QuantType>(
           {{"nf4", QuantType::nf4}, {"fp4", QuantType::fp4}, {"bitsandbytes", QuantType::nf4}}),
       "Quantize the decoder's weight matrices to 4 bits",
       0,
       {"quantization", "q"}},
      {"precision",
       &E::precision,
       takes::choice<Precision>({{"fast", Precision::fast},
                                 {"f32", Precision::f32},
                                 {"auto", Precision::fast},
                                 {"bfloat16", Precision::fast},
                                 {"float16", Precision::fast},
                                 {"half", Precision::fast},
                                 {"float32", Precision::f32},
                                 {"float", Precision::f32}}),
       "The arithmetic; f32 is slower, and meant for checking results",
       0,
       {"dtype"}},
      {"reproducible", &E::reproducible, takes::toggle(),
       "Give bit-identical results on any layout, batch and cache, at some cost in speed"},
      {"device", &E::device,
       takes::choice<DeviceChoice>(
           {{"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}}),
       "The hardware to compute on", kKeepsResults},
      {"threads", &E::threads, takes::integer(1, 1024),
       "CPU threads per rank (default: the node's cores, divided among its ranks)", kKeepsResults | kPerRank},
      {"gpu_memory_utilization", &E::gpu_memory_utilization, takes::real(0.01, 1),
       "The fraction of a GPU's free memory to use", kKeepsResults | kPerRank},
      {"tp",
       &E::tp,
       ranks,
       "Ranks in a tensor-parallel group (default: planned)",
       kKeepsResults,
       {"tensor_parallel_size", "tp"}},
      {"pp",
       &E::pp,
       ranks,
       "Pipeline stages (default: planned)",
       kKeepsResults,
       {"pipeline_parallel_size", "pp"}},
      {"dp",
       &E::dp,
       ranks,
       "Data-parallel replicas (default: planned)",
       kKeepsResults,
       {"data_parallel_size", "dp"}},
      {"enable_expert_parallel", &E::enable_expert_parallel, takes::toggle(),
       "Deal whole experts to the tensor-parallel ranks, and do not split each by width (default: planned)",
       kKeepsResults},
      {"optimize", &E::optimize,
       takes::choice<Objective>({{"latency", Objective::latency}, {"throughput", Objective::throughput}}),
       "What the layout is planned for (default: throughput with --input or --data, else latency)",
       kKeepsResults},
      {"max_model_len", &E::max_model_len, takes::integer(2, kMaxContext),
       "The context length, in tokens of prompt and output (default: the model's, if it fits)",
       kKeepsResults},
      {"max_num_seqs", &E::max_num_seqs, takes::integer(1, kMaxBatch),
       "The most requests that a replica runs at once (default: 16 for each stage; on GPUs up to 128)",
       kKeepsResults},
      {"max_num_batched_tokens", &E::max_num_batched_tokens, takes::integer(1, kMaxBatch),
       "The most tokens in a step (default: 256, or 64 with a pipeline, and up to 4 times that with experts; "
       "on GPUs up to 2048, or 8192 for throughput)",
       kKeepsResults},
      {"kv_cache_tokens", &E::kv_cache_tokens, takes::integer(2, kMaxContext),
       "The size of a replica's KV cache (default: a full context for each request, if that fits)",
       kKeepsResults},
      {"min_pixels", &E::min_pixels, pixels,
       "For dynamic-resolution models, images with fewer pixels are scaled up (default: the checkpoint's)",
       kProcessorKwarg},
      {"max_pixels", &E::max_pixels, pixels,
       "For dynamic-resolution models, images with more pixels are scaled down (default: the checkpoint's)",
       kProcessorKwarg},
      {"max_request_pixels", &E::max_request_pixels, pixels,
       "Reserve memory for requests whose own max_pixels is up to this", kKeepsResults},
      {"enforce_eager", &E::enforce_eager, takes::toggle(), "Decode without CUDA graphs", kSpeedOnly},
      {"enable_prefix_caching", &E::enable_prefix_caching, takes::toggle(),
       "Reuse the KV cache of prefixes that requests have in common", kSpeedOnly},
      {"speculate",
       &E::speculate,
       takes::integer(0, 63),
       "Speculative decoding: draft up to N tokens a step, by prompt lookup or with --draft-model (then 7 by "
       "default)",
       kSpeedOnly,
       {"num_speculative_tokens"}},
      {"draft_model",
       &E::draft_model,
       takes::text("DIR|org/name"),
       "Speculative decoding: draft tokens with this smaller model, which has the same tokenizer",
       kSpeedOnly | kPerRank,
       {"speculative_model"}},
      {"fixed_draft_length", &E::fixed_draft_length, takes::toggle(),
       "Have --draft-model always draft --speculate tokens, even where that is slower", kSpeedOnly},
      {"trace", &E::trace, takes::text("FILE"), "Write each rank's timeline, to be opened in Perfetto",
       kSpeedOnly | kPerRank},
      {"allow_paging", &E::allow_paging, takes::toggle(),
       "On CPUs, run a model that exceeds the memory by reading its weights at every step", kSpeedOnly},
  };
}

OptionTable<GenerationOptions> common_generation_options() {
  using G = GenerationOptions;
  return {
      {"max_tokens",
       &G::max_tokens,
       takes::integer(1),
       "The most tokens to generate (default: the checkpoint's, or what the context holds)",
       0,
       {"max_completion_tokens", "max_new_tokens", "max_output_tokens"}},
      {"min_tokens",
       &G::min_tokens,
       takes::integer(0),
       "Generate at least this many tokens before stopping",
       0,
       {"min_new_tokens"}},
      {"lora", &G::lora, takes::text("NAME"), "The adapter to apply, among those of --lora-modules", kNoFlag},
      {"do_sample", &G::do_sample, takes::truth(), "Whether to sample, or to decode greedily", kNoFlag},
      {"temperature", &G::temperature, takes::real(0, 1e6),
       "The sampling temperature; 0 is greedy (default: the checkpoint's)"},
      {"top_p", &G::top_p, takes::real(0, 1),
       "Sample from the likeliest tokens whose probabilities add up to this"},
      {"top_k", &G::top_k, takes::integer(-1), "Sample from this many of the likeliest tokens; 0 is all"},
      {"min_p", &G::min_p, takes::real(0, 1),
       "Never sample tokens with less than this fraction of the likeliest one's probability"},
      {"seed", &G::seed, takes::integer(),
       "Make the run repeatable; each request's seed is derived from this one"},
      {"repetition_penalty", &G::repetition_penalty, takes::real(1e-3, 1e3),
       "Above 1, tokens of the prompt and the output become less likely"},
      {"presence_penalty", &G::presence_penalty, takes::real(-2, 2),
       "Subtract this from the logit of each token that is in the output"},
      {"frequency_penalty", &G::frequency_penalty, takes::real(-2, 2),
       "Subtract this from a token's logit for each time that it is in the output"},
      {"no_repeat_ngram_size", &G::no_repeat_ngram_size, takes::integer(0),
       "Let no sequence of N tokens occur twice"},
      {"logit_bias", &G::logit_bias, takes::token_biases(-100, 100),
       R"(Add these to the logits of token ids, as in {"42": -100})"},
      {"bad_words", &G::bad_words, takes::texts("TEXT"), "Never generate this word"},
      {"bad_words_ids", &G::bad_words_ids, takes::token_id_lists(),
       "Never generate these sequences of tokens", kNoFlag},
      {"stop",
       &G::stop,
       takes::with_line_breaks(takes::texts("TEXT")),
       "End the output before this text",
       0,
       {"stop_strings", "stop_sequences"}},
      {"stop_token_ids", &G::stop_token_ids, takes::token_ids(), "End the output at these tokens too"},
      {"stop_repeats", &G::stop_repeats, takes::integer(2),
       "End an output that repeats the same tokens N times in a row"},
      {"ignore_eos", &G::ignore_eos, takes::toggle(), "Go on generating past the model's stop tokens"},
      {"skip_special_tokens", &G::skip_special_tokens, takes::toggle(),
       "Leave special tokens out of the output's text"},
      {"enable_thinking", &G::enable_thinking, takes::truth(),
       "Turn a reasoning model's thinking on or off (default: the chat template's)", kChatOnly},
      {"raw", &G::raw, takes::toggle(), "Put no chat template around the prompt", kShapesLine | kNotServed},
      {"logprobs", &G::logprobs, takes::toggle(), "Report the log-probability of each output token",
       kShapesLine},
      {"top_logprobs", &G::top_logprobs, takes::integer(0),
       "Report this many of the likeliest tokens at each position", kShapesLine | kChatOnly},
      {"prompt_logprobs", &G::prompt_logprobs, takes::toggle(),
       "Report the log-probability of each prompt token", kShapesLine | kNotServed},
      {"return_prompt_ids",
       &G::return_prompt_ids,
       takes::toggle(),
       "Report the prompt's token ids",
       kShapesLine,
       {"return_token_ids"}},
  };
}

template <typename Target>
OptionTable<Target> with_those_of_families(OptionTable<Target> table, OptionTable<Target> Family::* own) {
  for (const Family& family : families()) {
    // Several families may list the same one.
    for (const Option<Target>& option : family.*own) {
      if (std::ranges::count(table, option.name, &Option<Target>::name) == 0) table.push_back(option);
    }
  }
  return table;
}

}  // namespace

const OptionTable<EngineOptions>& engine_options() {
  static const auto table = with_those_of_families(common_engine_options(), &Family::engine_options);
  return table;
}

std::string image_settings_of(const EngineOptions& options) {
  std::string text;
  for (const Option<EngineOptions>& option : engine_options()) {
    if (option.has(kProcessorKwarg)) text += option.text_in(options) + ",";
  }
  return text;
}

const OptionTable<GenerationOptions>& generation_options() {
  static const auto table = [] {
    OptionTable<GenerationOptions> common = common_generation_options();
    std::ranges::move(reply_options(), std::back_inserter(common));
    return with_those_of_families(std::move(common), &Family::generation_options);
  }();
  return table;
}

}  // namespace shoal
