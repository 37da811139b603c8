#include "engine/request_keys.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <vector>

#include "base/error.h"
#include "engine/options.h"
#include "image/image.h"
#include "text/strings.h"

namespace shoal {
namespace {

using Names = std::vector<std::string_view>;

// Each key that has several spellings, in order of precedence.
const std::map<std::string_view, Names>& all_spellings() {
  static const auto spellings = [] {
    std::map<std::string_view, Names> all = {
        {"prompt", {"prompt", "question", "query"}},
        {"input_ids", {"input_ids", "prompt_token_ids"}},
        {"images", {"images", "image", "image_path", "image_paths", "image_url", "image_urls"}},
        {"system", {"system", "system_prompt"}}};
    for (const Option<GenerationOptions>& option : generation_options()) {
      if (option.spellings.empty()) continue;
      Names& names = all[option.name] = {option.name};
      names.insert(names.end(), option.spellings.begin(), option.spellings.end());
    }
    // OpenAI's newer key replaces its older one, so it takes precedence.
    std::ranges::stable_partition(all.at("max_tokens"),
                                  [](std::string_view it) { return it == "max_completion_tokens"; });
    return all;
  }();
  return spellings;
}

Names with_spellings(const Names& keys) {
  Names all;
  for (const std::string_view key : keys) {
    const auto found = all_spellings().find(key);
    if (found == all_spellings().end()) {
      all.push_back(key);
    } else {
      all.insert(all.end(), found->second.begin(), found->second.end());
    }
  }
  return all;
}

// `keys`, and those options that have just these of the traits that concern the server.
Names with_options(Names keys, OptionTraits traits) {
  for (const Option<GenerationOptions>& option : generation_options()) {
    if ((option.traits & (kChatOnly | kNotServed)) == traits) keys.push_back(option.name);
  }
  return with_spellings(keys);
}

// Settings of vLLM, OpenAI and transformers that would change the output, with the value that asks for
// nothing.
const std::map<std::string_view, const char*>& foreign_settings() {
  static const std::map<std::string_view, const char*> settings = {{"add_generation_prompt", "true"},
                                                                   {"add_special_tokens", "null"},
                                                                   {"allowed_token_ids", "null"},
                                                                   {"begin_suppress_tokens", "null"},
                                                                   {"best_of", "1"},
                                                                   {"chat_template", "null"},
                                                                   {"continue_final_message", "false"},
                                                                   {"echo", "false"},
                                                                   {"eos_token_id", "null"},
                                                                   {"extra_body", "null"},
                                                                   {"generation_config", "null"},
                                                                   {"generation_kwargs", "null"},
                                                                   {"include_stop_str_in_output", "false"},
                                                                   {"length_penalty", "1"},
                                                                   {"multi_modal_data", "null"},
                                                                   {"num_beams", "1"},
                                                                   {"num_return_sequences", "1"},
                                                                   {"sampling_params", "null"},
                                                                   {"sequence_bias", "null"},
                                                                   {"truncate_prompt_tokens", "null"},
                                                                   {"typical_p", "1"},
                                                                   {"use_beam_search", "false"},
                                                                   {"video", "null"},
                                                                   {"video_url", "null"},
                                                                   {"videos", "null"}};
  return settings;
}

// Without case and separators, so that maxTokens and max-tokens meet max_tokens.
std::string letters_of(std::string_view key) {
  std::string letters = lower_case(key);
  std::erase_if(letters, [](char c) { return c == '_' || c == '-' || c == ' '; });
  return letters;
}

bool swaps_two_letters(std::string key, const std::string& known) {
  const auto place = std::ranges::mismatch(key, known).in1;
  if (key.end() - place < 2) return false;
  std::iter_swap(place, place + 1);
  return key == known;
}

// Short keys lie close to ordinary words, such as `step` and `speed`, so they allow fewer kinds of slip.
bool is_slip(const std::string& key, const std::string& known) {
  if (key == known) return true;
  if (known.size() < 4 || std::abs(std::ssize(key) - std::ssize(known)) > 1) return false;
  if (key == known + "s" || swaps_two_letters(key, known)) return true;
  return known.size() > 4 && edit_distance(key, known) <= (known.size() > 10 ? 2 : 1);
}

// The first text in the value that is an image, or names one.
std::string_view image_in(const Json& value) {
  if (value.is_string()) {
    const std::string_view text = trimmed(value.get_ref<const std::string&>());
    const bool is_name =
        text.size() < 4096 && text.find('\n') == std::string_view::npos && is_named_like_an_image(text);
    return is_name || is_inline_image(text) ? text : std::string_view();
  }
  if (!value.is_structured()) return {};
  for (const Json& inner : value) {
    if (const std::string_view found = image_in(inner); !found.empty()) return found;
  }
  return {};
}

}  // namespace

KeyList option_keys() {
  static const Names keys = with_options({"n", "suppress_tokens"}, 0);
  return keys;
}

KeyList conversation_keys() {
  static const Names keys = with_options(
      {"messages", "system", "images", "min_pixels", "max_pixels", "mm_processor_kwargs"}, kChatOnly);
  return keys;
}

KeyList line_keys() {
  static const Names keys = [] {
    Names all = with_options({"id", "input_ids"}, kNotServed);
    all.emplace_back("prompt");  // its other spellings are ordinary words, which have no near misses
    for (const KeyList part : {option_keys(), conversation_keys()}) {
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }();
  return keys;
}

KeyList message_keys() {
  static const Names keys = {
      "role",      "content",           "name",    "images", "image", "tool_calls", "tool_call_id",
      "reasoning", "reasoning_content", "thinking"};
  return keys;
}

KeyList spellings_of(std::string_view key) { return all_spellings().at(key); }

bool is_other_spelling(std::string_view key) {
  return std::ranges::any_of(all_spellings(), [&](const auto& entry) {
    return entry.first != key && std::ranges::count(entry.second, key) > 0;
  });
}

bool has_messages_or_ids(const Json& line) {
  const auto has = [&](std::string_view key) { return line.contains(key) && !line.at(key).is_null(); };
  return has("messages") || std::ranges::any_of(spellings_of("input_ids"), has);
}

JsonObject respelled(const JsonObject& line) {
  if (std::ranges::none_of(line.keys(), is_other_spelling)) return line;
  Json usual = line.json();
  for (const auto& [key, spellings] : all_spellings()) {
    const auto first = std::ranges::find_if(spellings, [&](std::string_view it) { return line.has(it); });
    if (first == spellings.end() || (key == "prompt" && has_messages_or_ids(line.json()))) continue;
    const Json& value = line.json().at(*first);
    usual.erase(*first);
    for (const std::string_view other : std::span(first + 1, spellings.end())) {
      if (key == "prompt" || key == "images") break;
      if (line.has(other) && line.json().at(other) != value && *first != "max_completion_tokens") {
        line.reject(other, fmt::format("means the same as {}, but has another value", *first));
      }
      usual.erase(other);
    }
    usual[key] = value;
  }
  return line.with(std::move(usual));
}

std::string_view near_miss_of(std::string_view key, KeyList known) {
  static const std::map<std::string, std::string_view> other_words = {
      {"maxgentoks", "max_tokens"}, {"maxlen", "max_tokens"}, {"maxlength", "max_tokens"},
      {"numpredict", "max_tokens"}, {"randomseed", "seed"},   {"repeatpenalty", "repetition_penalty"},
      {"systemmessage", "system"},  {"temp", "temperature"}};
  constexpr size_t kLongestKey = 64;
  if (key.size() > kLongestKey || std::ranges::count(known, key) > 0) return {};
  const std::string letters = letters_of(key);
  const auto word = other_words.find(letters);
  const auto found = std::ranges::find_if(known, [&](std::string_view it) {
    if (word != other_words.end()) return it == word->second;
    // This runs for every cell of a data set, and a slip spares at least one end of a word.
    return (letters.starts_with(it.front()) || letters.ends_with(it.back())) &&
           is_slip(letters, letters_of(it));
  });
  return found == known.end() ? std::string_view() : *found;
}

void DataCheck::require_plain_data(const JsonObject& line, const std::string& key, const Json& value) const {
  if (value.is_null()) return;
  if (const std::string_view image = image_in(value); !image.empty()) {
    const std::string source = resolve_image_source(image, folder.value_or(""));
    // Beside a request's own images, a mere name or address only says where those came from.
    const bool is_at_hand =
        is_inline_image(image) || (folder && !is_url(source) && path_exists(file_of(source)));
    const bool is_a_word = image.find(' ') == std::string_view::npos;
    if (is_at_hand ? std::ranges::count(images, source) == 0 : images.empty() && is_a_word) {
      line.reject(key, fmt::format("holds an image that the model would not see; {}, or {}", image_advice,
                                   data_advice));
    }
  }
  if (const auto setting = foreign_settings().find(key); setting != foreign_settings().end()) {
    try {
      line.require_neutral(key, setting->second);
    } catch (const BadKey& error) {
      throw BadKey(key, fmt::format("{}, or {}", error.what(), data_advice));
    }
  } else if (const std::string_view meant = near_miss_of(key, known); !meant.empty()) {
    line.reject(
        key, fmt::format("is not a key of a request; write {} if that is meant, or {}", meant, data_advice));
  }
}

}  // namespace shoal
