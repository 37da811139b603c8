#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace shoal {

// How a completion's table is written. OTSL is PaddleOCR-VL's own tags.
enum class TableFormat : uint8_t { otsl, html, markdown };

// How to generate. What is left out comes from the checkpoint's generation_config.json.
struct GenerationOptions {
  std::optional<int64_t> max_tokens;  // without any, an output may fill the context
  std::optional<double> temperature;  // 0 is greedy
  std::optional<double> top_p;
  std::optional<int64_t> top_k;  // 0 or -1 is off
  std::optional<double> repetition_penalty;
  std::optional<int64_t> seed;  // fresh for each request if left out
  std::vector<std::string> stop;
  std::optional<int64_t> stop_repeats;  // ends a completion that has said the same this many times in a row
  bool ignore_eos = false;
  bool raw = false;  // no chat format around `prompt`

  int64_t top_logprobs = 0;
  bool prompt_logprobs = false;
  bool return_prompt_ids = false;
  bool skip_special_tokens = true;
  std::optional<bool> enable_thinking;          // for chat templates that ask
  std::optional<std::string> template_version;  // CogVLM's: chat, vqa or base
  TableFormat table_format = TableFormat::otsl;

  std::optional<bool> do_sample;            // unless given, a temperature or a cut asks for sampling
  std::optional<double> min_p;              // drops tokens less likely than this part of the likeliest
  std::optional<double> presence_penalty;   // subtracted from the logit of a token that the output holds
  std::optional<double> frequency_penalty;  // likewise, for each time that it holds it
  std::map<int32_t, double> logit_bias;     // by token id
  std::optional<int64_t> min_tokens;        // before the output may stop
  std::optional<int64_t> no_repeat_ngram_size;
  // These three add to the checkpoint's own.
  std::vector<int32_t> stop_token_ids;
  std::vector<std::string> bad_words;
  std::vector<std::vector<int32_t>> bad_words_ids;
  bool logprobs = false;  // a result line then has each output token's log-probability

  // Options of one family that have no field here, by name and as their flags take them.
  std::map<std::string, std::string> family_options;

  std::optional<std::string> lora;  // the name of one of the engine's `lora_modules`

  // These hold JSON text, as the request keys of the same names take it. At most one of the first two is set.
  std::optional<std::string> response_format;
  std::optional<std::string> structured_outputs;
  std::optional<std::string> tools;
  std::optional<std::string> chat_template_kwargs;
  std::optional<std::string> tool_choice;  // none, auto, required or a tool's name
  bool parallel_tool_calls = true;
  std::optional<std::string> reasoning_effort;  // for chat templates that ask
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // a JSON object, unless the output was cut or the model was free to err
};

struct Message {
  struct Part {
    std::string text;
    bool is_image = false;
  };

  std::string role;
  std::vector<Part> parts;
  std::optional<std::string> name;  // of the speaker, for chat templates that ask

  std::optional<std::string> reasoning;  // these two of an assistant's turn
  std::vector<ToolCall> tool_calls;
  std::optional<std::string> tool_call_id;  // of the call that a tool's message answers
};

// What a robot's policy is told, besides the instruction and the images.
struct Observation {
  std::vector<double> state;
  // Both are left out at the start of an episode.
  std::optional<std::string> semantic_memory;
  std::optional<std::string> cached_current_subtask;
  std::optional<bool> semantic_cache_valid;  // unless given, whether there is a subtask
  std::optional<int64_t> num_steps;          // of flow matching
  std::optional<std::string> unnorm_key;     // which of the policy's statistics
};

// Exactly one of `prompt`, `messages` and `input_ids` is set.
struct Request {
  std::optional<std::string> prompt;
  std::vector<Message> messages;
  std::vector<int32_t> input_ids;
  // Paths or data URLs. The messages' image parts take the last, and any others precede the user's first
  // words.
  std::vector<std::string> images;
  GenerationOptions options;
  std::optional<Observation> observation;  // for a policy, whose instruction is `prompt`
  std::optional<int64_t> min_pixels;       // both in place of the engine's
  std::optional<int64_t> max_pixels;
};

struct TokenLogprob {
  int32_t id = 0;
  float logprob = 0;  // under the model's own distribution, before temperature, cuts and penalties
};

// In pixels from the image's top left corner.
struct Point {
  double x = 0;
  double y = 0;
};

enum class FinishReason : uint8_t { stop, length, repetition, tool_calls };

// A policy's answer. The planner's text is the result's.
struct ActionChunk {
  std::vector<std::vector<float>> actions;  // [time][joint]
  std::vector<std::vector<float>> normalized_actions;
  // Both are absent if the planner keeps the cached subtask.
  std::optional<std::string> semantic_memory_add;
  std::optional<std::string> semantic_current_subtask;
};

struct Result {
  std::optional<std::string> error;  // if set, nothing else is

  std::string text;
  std::vector<int32_t> token_ids;  // with the stop token, if one ended the completion
  std::vector<float> logprobs;     // of each of those
  FinishReason finish_reason = FinishReason::stop;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;  // of the prompt, which the prefix cache spared
  std::vector<Point> points;
  std::optional<ActionChunk> action;

  // Each is filled only when asked for.
  std::vector<int32_t> prompt_token_ids;
  std::vector<float> prompt_logprobs;                          // for each prompt token after the first
  std::vector<std::vector<TokenLogprob>> top_logprobs;         // for each generated token, best first
  std::vector<std::vector<TokenLogprob>> prompt_top_logprobs;  // likewise, for each of `prompt_logprobs`

  // For each of `points`, the index of its image. Empty if they can lie only in the first.
  std::vector<int32_t> point_images;

  // Both are left out of `text`.
  std::optional<std::string> reasoning;
  std::vector<ToolCall> tool_calls;
};

}  // namespace shoal
