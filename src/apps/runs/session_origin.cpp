#include "apps/runs/session_origin.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "weights/fingerprint.h"
#include "weights/quantize.h"

namespace shoal {
namespace {

std::string digest_of_files(const Path& folder, std::initializer_list<std::string_view> names) {
  Fingerprint parts;
  for (const std::string_view name : names) {
    if (path_exists(folder / name)) parts[std::string(name)] = digest_of_file(folder / name);
  }
  return digest_of(parts);
}

std::string digest_of_configuration(const DescribedModel& described) {
  const auto digest_of_folder = [](const Path& folder) {
    return digest_of_files(folder, {"config.json", "preprocessor_config.json", "processor_config.json",
                                    kPolicyConfigFile, "dataset_statistics.json"});
  };
  std::string digests = digest_of_folder(described.checkpoint.config_folder());
  for (const auto& [name, folder] : described.model->companions()) digests += digest_of_folder(folder);
  return digests;
}

}  // namespace

Origin origin_of(const Session& session, const GenerationOptions& generation) {
  const Checkpoint& checkpoint = session.checkpoint();
  Origin origin;
  origin.digests = {
      {kModelDigest, digest_of(digest_of_weights(checkpoint) + digest_of_configuration(session.described()))},
      {"the model's generation_config.json",
       digest_of_files(checkpoint.config_folder(), {"generation_config.json"})},
      {"the tokenizer or chat template",
       digest_of_files(
           session.described().tokenizer_folder,
           {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
            "chat_template.json", "tokenizer.model", "added_tokens.json"})}};
  const auto set = [&](const char* flag, const auto& value) {
    if (value) origin.settings[flag] = fmt::to_string(*value);
  };
  const auto set_if = [&](const char* flag, bool is_given, std::string value = "true") {
    if (is_given) origin.settings[flag] = std::move(value);
  };
  // Unpacked so that a new option cannot be forgotten here.
  const auto& [max_tokens, temperature, top_p, top_k, repetition_penalty, seed, stop, stop_repeats,
               ignore_eos, raw, top_logprobs, prompt_logprobs, return_prompt_ids, skip_special_tokens,
               enable_thinking, template_version, table_format, do_sample, min_p, presence_penalty,
               frequency_penalty, logit_bias, min_tokens, no_repeat_ngram_size, stop_token_ids, bad_words,
               bad_words_ids, logprobs] = generation;
  set("max-tokens", max_tokens);
  set("temperature", temperature);
  set("top-p", top_p);
  set("top-k", top_k);
  set("repetition-penalty", repetition_penalty);
  set("seed", seed);
  set_if("stop", !stop.empty(), as_json_strings(stop));
  set("stop-repeats", stop_repeats);
  set_if("ignore-eos", ignore_eos);
  set_if("raw", raw);
  set_if("top-logprobs", top_logprobs > 0, std::to_string(top_logprobs));
  set_if("prompt-logprobs", prompt_logprobs);
  set_if("return-prompt-ids", return_prompt_ids);
  set_if("skip-special-tokens", !skip_special_tokens, "false");
  set("enable-thinking", enable_thinking);
  set("template-version", template_version);
  set_if("table-format", table_format != TableFormat::otsl,
         table_format == TableFormat::html ? "html" : "markdown");
  set("do-sample", do_sample);
  set("min-p", min_p);
  set("presence-penalty", presence_penalty);
  set("frequency-penalty", frequency_penalty);
  set_if("logit-bias", !logit_bias.empty(), to_text(logit_bias));
  set("min-tokens", min_tokens);
  set("no-repeat-ngram-size", no_repeat_ngram_size);
  set_if("stop-token-ids", !stop_token_ids.empty(), to_text(stop_token_ids));
  set_if("bad-words", !bad_words.empty(), as_json_strings(bad_words));
  set_if("bad-words-ids", !bad_words_ids.empty(), to_text(bad_words_ids));
  set_if("logprobs", logprobs);

  const EngineOptions& engine = session.options();
  if (engine.quantize) origin.settings["quantize"] = name_of(*engine.quantize);
  origin.settings["precision"] = engine.precision == Precision::f32 ? "f32" : "fast";
  set_if("reproducible", engine.reproducible);
  set("max-crops", engine.max_crops);
  set("min-pixels", engine.min_pixels);
  set("max-pixels", engine.max_pixels);
  if (engine.name_map) origin.digests["the name map"] = digest_of_file(*engine.name_map);
  return origin;
}

}  // namespace shoal
