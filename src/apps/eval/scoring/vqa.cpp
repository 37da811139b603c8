#include "apps/eval/scoring/vqa.h"

#include <algorithm>
#include <map>

#include "text/strings.h"

namespace shoal::eval {
namespace {

constexpr std::string_view kPunctuation = R"(;/[]"{}()=+\_-><@`,?!)";
constexpr std::string_view kNumbers = "zero one two three four five six seven eight nine ten";
// Each stands for its spellings that lack one apostrophe.
constexpr std::string_view kContractions =
    "'ow's'at 'twas ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've "
    "hasn't "
    "haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am might've mightn't "
    "mightn't've "
    "must've mustn't needn't not've o'clock oughtn't shan't she'd've should've shouldn't shouldn't've "
    "somebody'd "
    "somebody'd've somebody'll somebody's someone'd someone'd've someone'll someone's something'd "
    "something'd've "
    "something'll that's there'd there'd've there're there's they'd they'd've they'll they're they've wasn't "
    "we'd've we've weren't what'll what're what's what've when's where'd where's where've who'd who'd've "
    "who'll "
    "who's who've why'll why're why's won't would've wouldn't wouldn't've y'all y'all'd've y'all'll you'd "
    "you'd've you'll you're you've";

std::map<std::string, std::string, std::less<>> make_replacements() {
  std::map<std::string, std::string, std::less<>> words = {{"none", "0"}, {"a", ""}, {"an", ""}, {"the", ""}};
  int number = 0;
  for (const std::string_view word : split_words(kNumbers)) words.emplace(word, std::to_string(number++));
  for (const std::string_view word : split_words(kContractions)) {
    for (size_t i = 0; i < word.size(); ++i) {
      if (word[i] == '\'') words.emplace(std::string(word).erase(i, 1), word);
    }
  }
  return words;
}

bool is_digit_at(std::string_view text, size_t index) {
  return index < text.size() && text[index] >= '0' && text[index] <= '9';
}

// A mark vanishes if it stands beside a space anywhere, or if a number has a comma; else it parts words. A
// full stop stays only before a digit.
std::string without_punctuation(std::string text) {
  std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  bool has_grouped_digits = false;
  for (size_t i = 1; i < text.size(); ++i) {
    has_grouped_digits =
        has_grouped_digits || (text[i] == ',' && is_digit_at(text, i - 1) && is_digit_at(text, i + 1));
  }
  std::string marked = text;
  for (const char mark : kPunctuation) {
    const bool is_spaced = text.find(std::string{mark, ' '}) != std::string::npos ||
                           text.find(std::string{' ', mark}) != std::string::npos;
    if (is_spaced || has_grouped_digits) std::erase(marked, mark);
    std::ranges::replace(marked, mark, ' ');
  }
  std::string plain;
  for (size_t i = 0; i < marked.size(); ++i) {
    if (marked[i] != '.' || is_digit_at(marked, i + 1)) plain += marked[i];
  }
  return plain;
}

}  // namespace

std::string normalize_vqa_answer(std::string_view answer) {
  static const auto replacements = make_replacements();
  const std::string plain = lower_case(without_punctuation(std::string(trimmed(answer))));
  std::string normalized;
  for (std::string_view word : split_words(plain)) {
    if (const auto found = replacements.find(word); found != replacements.end()) word = found->second;
    if (!word.empty()) (normalized += normalized.empty() ? "" : " ") += word;
  }
  return normalized;
}

int64_t agreeing_answers(std::string_view completion, const std::vector<std::string>& answers) {
  return std::ranges::count(answers, normalize_vqa_answer(completion), normalize_vqa_answer);
}

double vqa_accuracy(std::string_view completion, const std::vector<std::string>& answers) {
  const auto matches = static_cast<double>(agreeing_answers(completion, answers));
  const auto count = static_cast<double>(answers.size());
  const auto credit = [](double agreeing) { return std::clamp(agreeing / 3, 0.0, 1.0); };
  return ((matches * credit(matches - 1)) + ((count - matches) * credit(matches))) / count;
}

}  // namespace shoal::eval
