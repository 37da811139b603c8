#include "text/bpe/pre_tokenizer.h"

#include <utility>

#include "base/error.h"
#include "text/bpe/alphabet.h"
#include "text/bpe/pattern.h"
#include "text/bpe/tokenizer_file.h"

namespace shoal::bpe {
namespace {

using Words = PreTokenizer::Words;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a delimiter.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior behavior_of(const JsonObject& step) {
  const auto name = step.required<std::string>("behavior");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  step.reject("behavior", fmt::format("\"{}\" is not supported", name));
}

struct Split {
  Pattern pattern;
  Behavior behavior = Behavior::isolated;
  bool invert = false;  // the delimiters are what lies between the matches

  void operator()(Words& words) const {
    std::vector<std::string> parts;
    for (const std::string& word : words.list) {
      for (const auto [begin, end] : cut(word)) {
        if (begin == end) continue;
        if (parts.empty() && (begin > 0 || &word != words.list.data())) words.open_the_input = false;
        parts.push_back(word.substr(begin, end - begin));
      }
    }
    words.list = std::move(parts);
  }

  std::vector<Match> cut(std::string_view word) const {
    std::vector<Match> parts;
    bool after_delimiter = false;
    const auto add = [&](Match stretch, bool is_delimiter) {
      if (!parts.empty() && joins(after_delimiter, is_delimiter)) {
        parts.back().end = stretch.end;
      } else if (!is_delimiter || behavior != Behavior::removed) {
        parts.push_back(stretch);
      }
      after_delimiter = is_delimiter;
    };
    size_t done = 0;
    for (const Match& match : pattern.find_all(word)) {
      if (done < match.begin) add({done, match.begin}, invert);
      add(match, !invert);
      done = match.end;
    }
    if (done < word.size()) add({done, word.size()}, invert);
    return parts;
  }

  bool joins(bool left_is_delimiter, bool right_is_delimiter) const {
    if (left_is_delimiter == right_is_delimiter) return behavior == Behavior::contiguous;
    return behavior == (left_is_delimiter ? Behavior::merged_with_next : Behavior::merged_with_previous);
  }
};

void ensure_prefix(std::string& word, std::string_view prefix) {
  if (!word.starts_with(prefix)) word.insert(0, prefix);
}

}  // namespace

PreTokenizer::PreTokenizer(const JsonObject& tokenizer) {
  for (const JsonObject& step : steps_of(tokenizer, "pre_tokenizer", "pretokenizers")) {
    const auto type = step.required<std::string>("type");
    if (type == "Split") {
      steps_.emplace_back(Split{Pattern::of_step(step), behavior_of(step), step.get("invert", false)});
    } else if (type == "Digits") {
      steps_.emplace_back(
          Split{Pattern::regex(step.get("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)")});
    } else if (type == "ByteLevel") {
      add_byte_level(step);
    } else if (type == "Metaspace") {
      add_metaspace(step);
    } else {
      refuse_type(step, "Split, Digits, ByteLevel, Metaspace and Sequence");
    }
  }
}

void PreTokenizer::add_byte_level(const JsonObject& step) {
  if (step.required<bool>("add_prefix_space")) {
    steps_.emplace_back([](Words& words) {
      for (std::string& word : words.list) ensure_prefix(word, " ");
    });
  }
  if (step.get("use_regex", true)) steps_.emplace_back(Split{Pattern::regex(kGpt2Words)});
  steps_.emplace_back([](Words& words) {
    for (std::string& word : words.list) word = to_byte_alphabet(word);
  });
}

void PreTokenizer::add_metaspace(const JsonObject& step) {
  const Metaspace metaspace = Metaspace::of_step(step);
  steps_.emplace_back([metaspace, space = Pattern::literal(" ")](Words& words) {
    bool is_first = words.open_the_input;
    for (std::string& word : words.list) {
      word = space.replace_all(word, metaspace.marker);
      if (metaspace.prepend == Metaspace::Prepend::always ||
          (metaspace.prepend == Metaspace::Prepend::first && is_first)) {
        ensure_prefix(word, metaspace.marker);
      }
      is_first = false;
    }
  });
  if (step.get("split", true)) {
    steps_.emplace_back(Split{Pattern::literal(metaspace.marker), Behavior::merged_with_next});
  }
}

std::vector<std::string> PreTokenizer::split(Words words) const {
  for (const auto& step : steps_) step(words);
  return std::move(words.list);
}

}  // namespace shoal::bpe
