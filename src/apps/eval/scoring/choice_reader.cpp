#include "apps/eval/scoring/choice_reader.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <span>

#include "apps/eval/scoring/answers.h"
#include "text/strings.h"
#include "text/utf8.h"

namespace shoal::eval {
namespace {

struct Word {
  std::string_view text;
  std::string lowered;
  bool is_before_mark = false;  // or the last; as opposed to a space and the next word
};

using Words = std::vector<Word>;

bool is_any_of(const std::string& word, std::string_view list) {
  return (" " + std::string(list) + " ").find(" " + word + " ") != std::string::npos;
}

bool is_digit_at(std::string_view text, size_t at) {
  return at < text.size() && text[at] >= '0' && text[at] <= '9';
}

// Punctuation, and the markup of Markdown, LaTeX and XML.
bool is_mark(std::string_view text, size_t at, char32_t c) {
  if ((c == '.' || c == ',' || c == '/' || c == ':') && at > 0 && is_digit_at(text, at - 1) &&
      is_digit_at(text, at + 1)) {
    return false;
  }
  // Inside a word, these two join its parts.
  if (c == '\'' || c == '-') {
    const bool follows_word = at > 0 && std::isalnum(static_cast<unsigned char>(text[at - 1])) != 0;
    const bool precedes_word =
        at + 1 < text.size() && std::isalnum(static_cast<unsigned char>(text[at + 1])) != 0;
    return !(precedes_word && (follows_word || (c == '-' && is_digit_at(text, at + 1))));
  }
  return std::u32string_view(U".,:;!?()[]{}<>*#\"`$\\/_=|“”‘’–—。，、：；！？（）【】「」\n").find(c) !=
         std::u32string_view::npos;
}

// Chinese and Japanese have no spaces, so each of their characters is a word.
Words words_of(std::string_view text) {
  constexpr char32_t kFirstIdeograph = 0x2E80;
  Words words;
  bool is_in_word = false;
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = first_character(text.substr(at));
    const char32_t c = character.code_point;
    const size_t length = character.length;
    const bool is_a_mark = is_mark(text, at, c);
    if (is_a_mark || is_white_space(c)) {
      if (is_a_mark && !words.empty()) words.back().is_before_mark = true;
      is_in_word = false;
    } else if (is_in_word && c < kFirstIdeograph) {
      words.back().text = {words.back().text.data(), words.back().text.size() + length};
    } else {
      words.push_back({text.substr(at, length)});
      is_in_word = c < kFirstIdeograph;
    }
    at += length;
  }
  for (Word& word : words) word.lowered = lower_case(word.text);
  if (!words.empty()) words.back().is_before_mark = true;
  return words;
}

class ChoiceReader {
 public:
  ChoiceReader(std::string_view completion, const std::vector<std::string>& choices)
      : words_(words_of(completion)),
        letter_count_(choices.empty() ? kMaxChoices : choices.size()),
        quotes_(words_.size()) {
    for (const std::string& choice : choices) choices_.push_back(words_of(choice));
    for (size_t at = 0; at < words_.size();) {
      const auto quote = longest_choice_at(at);
      quotes_[at] = quote;
      const size_t length = quote ? choices_[*quote].size() : 1;
      // The C of "vitamin C" names no choice.
      is_quoted_.insert(is_quoted_.end(), length, length > 1);
      at += length;
    }
  }

  std::optional<size_t> read() const {
    if (words_.empty()) return std::nullopt;
    for (size_t at = words_.size(); at-- > 0;) {
      if (const std::optional<size_t> stated = answer_stated_at(at)) return stated;
    }
    const bool is_alone = words_.size() == 1;
    const std::optional<size_t> opening = letter_at(0, /*may_be_lower=*/is_alone && !quotes_[0]);
    if (opening && words_[0].is_before_mark && !opens_list()) return opening;

    std::set<size_t> letters;
    std::set<size_t> texts;
    for (size_t at = 0; at < words_.size(); ++at) {
      if (const auto letter = letter_at(at, /*may_be_lower=*/false); letter && !is_rejected(at, 1)) {
        letters.insert(*letter);
      }
      if (const auto quote = quotes_[at]; quote && !is_rejected(at, choices_[*quote].size())) {
        texts.insert(*quote);
      }
    }
    if (!letters.empty()) return only_one_of(letters);
    return texts.empty() ? only_one_of(inflected_choices()) : only_one_of(texts);
  }

 private:
  const std::string& word_at(size_t at) const {
    static const std::string none = "\n";
    return at < words_.size() ? words_[at].lowered : none;
  }

  // A choice's last word may have an ending if it `may_go_on`.
  bool has_choice_at(size_t at, const Words& choice, bool may_go_on) const {
    for (size_t i = 0; i < choice.size(); ++i) {
      const std::string& word = word_at(at + i);
      if (may_go_on && i + 1 == choice.size() ? !word.starts_with(choice[i].lowered)
                                              : word != choice[i].lowered) {
        return false;
      }
    }
    return !choice.empty();
  }

  // Absent also if two choices read alike.
  std::optional<size_t> longest_choice_at(size_t at) const {
    std::set<size_t> longest;
    for (size_t i = 0; i < choices_.size(); ++i) {
      const size_t most = longest.empty() ? 0 : choices_[*longest.begin()].size();
      if (choices_[i].size() < most || !has_choice_at(at, choices_[i], /*may_go_on=*/false)) continue;
      if (choices_[i].size() > most) longest.clear();
      longest.insert(i);
    }
    return only_one_of(longest);
  }

  // Such as "cats" for the choice "cat". Short words and numbers begin too many others.
  std::set<size_t> inflected_choices() const {
    std::set<size_t> found;
    for (size_t i = 0; i < choices_.size(); ++i) {
      if (choices_[i].empty() || choices_[i].back().text.size() < 3 ||
          is_digit_at(choices_[i].back().text, 0)) {
        continue;
      }
      for (size_t at = 0; at < words_.size(); ++at) {
        if (has_choice_at(at, choices_[i], /*may_go_on=*/true) && !is_rejected(at, choices_[i].size())) {
          found.insert(i);
        }
      }
    }
    return found;
  }

  // "A" and "I" are also English words, unless what follows could not follow those.
  bool is_ordinary_word(size_t at) const {
    const Word& word = words_[at];
    if (word.is_before_mark ||
        is_any_of(word_at(at + 1),
                  "is was because since as and or but seems looks appears matches fits best")) {
      return false;
    }
    const bool opens_sentence = at == 0 || words_[at - 1].is_before_mark;
    if (word.lowered == "i" || word.text == "a") return true;
    const bool has_own_text = !choices_.empty() && quotes_[at + 1] == 0;
    return word.text == "A" && opens_sentence && !has_own_text &&
           std::islower(static_cast<unsigned char>(words_[at + 1].text[0])) != 0;
  }

  std::optional<size_t> letter_at(size_t at, bool may_be_lower) const {
    if (at >= words_.size() || words_[at].text.size() != 1 || is_quoted_[at] || is_ordinary_word(at)) {
      return std::nullopt;
    }
    const auto index =
        static_cast<size_t>((may_be_lower ? std::toupper(words_[at].text[0]) : words_[at].text[0]) - 'A');
    return index < letter_count_ ? std::optional(index) : std::nullopt;
  }

  // "not A", or "A is wrong"
  bool is_rejected(size_t at, size_t length) const {
    const size_t before = at > 0 && is_any_of(word_at(at - 1), "option choice") ? at - 1 : at;
    if (before > 0 && !words_[before - 1].is_before_mark && is_any_of(word_at(before - 1), "not isn't")) {
      return true;
    }
    const std::string& verb = word_at(at + length);
    return is_any_of(verb, "isn't") ||
           (verb == "is" && is_any_of(word_at(at + length + 1), "not wrong incorrect false"));
  }

  // "A, B or C"
  bool opens_list() const {
    return letter_at(1, /*may_be_lower=*/false).has_value() &&
           quotes_[1] != letter_at(0, /*may_be_lower=*/false);
  }

  // The words at `at` announce the answer, as "answer" and "boxed" do, and it follows; or "B is correct".
  std::optional<size_t> answer_stated_at(size_t at) const {
    const std::string& word = word_at(at);
    const bool is_praise = is_any_of(word, "correct right best");
    if (word == "is" && at > 0 && !words_[at - 1].is_before_mark) {
      const size_t next = at + (word_at(at + 1) == "the" ? 2 : 1);
      if (is_any_of(word_at(next), "correct answer")) return letter_at(at - 1, /*may_be_lower=*/false);
    }
    const bool is_cue = is_any_of(word, "answer boxed choose select pick 案 选") ||
                        (is_praise && is_any_of(word_at(at + 1), "option choice one"));
    if (!is_cue) return std::nullopt;
    size_t next = at + 1;
    while (is_any_of(word_at(next),
                     "is be would should must will here then therefore thus clearly option choice one letter "
                     "text textbf mathbf mathrm 是 为 择") &&
           !quotes_[next]) {
      ++next;
    }
    if (next == words_.size() || is_rejected(next, 1)) return std::nullopt;
    const std::optional<size_t> letter =
        letter_at(next, /*may_be_lower=*/words_[next].is_before_mark && !quotes_[next]);
    if (letter && is_any_of(word_at(next + 1), "or and") && letter_at(next + 2, /*may_be_lower=*/false)) {
      return std::nullopt;
    }
    return letter ? letter : quotes_[next];
  }

  Words words_;
  size_t letter_count_;
  std::vector<Words> choices_;
  std::vector<std::optional<size_t>> quotes_;  // for each word, the choice whose text begins there
  std::vector<bool> is_quoted_;                // for each word, whether it is part of a longer choice's text
};

}  // namespace

std::optional<size_t> choice_in(std::string_view completion, const std::vector<std::string>& choices) {
  if (const std::optional<size_t> choice = ChoiceReader(completion, choices).read()) return choice;
  // A choice may consist of marks alone, such as "<".
  const auto is_completion = [&](const std::string& choice) {
    return !trimmed(completion).empty() && trimmed(choice) == trimmed(completion);
  };
  const auto found = std::ranges::find_if(choices, is_completion);
  return found == choices.end() ? std::nullopt : std::optional<size_t>(found - choices.begin());
}

}  // namespace shoal::eval
