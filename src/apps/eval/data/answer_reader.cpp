#include "apps/eval/data/answer_reader.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "apps/eval/scoring/answers.h"
#include "apps/eval/scoring/numbers.h"
#include "apps/records/python_literal.h"
#include "base/error.h"
#include "text/regex.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

// Of a multiple choice's record that lists no choices. Its prompt may list them, and then the answer is a
// letter.
bool is_open_question(const Fields& fields, const Item& item) {
  static const Regex letter(R"(^[\p{P}`]*[A-Za-z][\p{P}`]*$)");
  const std::string kind = lower_case(fields.text(fields.find("question_type")));
  return kind == "open" || kind == "free_form" ||
         std::ranges::any_of(item.answers, [](const std::string& it) { return letter.find_all(it).empty(); });
}

bool names_a_choice(const Item& item) {
  const auto is_answer = [&](const std::string& choice) { return trimmed(choice) == item.worked_answer; };
  return split_words(item.worked_answer).size() == 1 || std::ranges::any_of(item.choices, is_answer);
}

void name_by_letters(Item& item, const std::vector<std::string>& labels, bool is_index) {
  std::vector<std::string> letters;
  for (const std::string& answer : item.answers) {
    const size_t known = letters.size();
    // MathVista's answer is a choice's text, even if it is a letter or a digit, and texts may repeat.
    const std::vector<std::string>& names = item.metric == Metric::mathvista ? item.choices : labels;
    for (size_t i = 0; !is_index && i < names.size(); ++i) {
      if (trimmed(names[i]) == answer) letters.push_back(letter_of(i));
    }
    if (letters.size() == known) letters.push_back(letter_of(right_choice(answer, is_index, item.choices)));
  }
  item.answers = letters;
}

// Where the record does not say, its answer shows what kind of number it is, if any.
std::optional<int64_t> decimals_of(const Fields& fields, const Item& item) {
  constexpr double kMostDecimals = 17;
  const std::string type = fields.text(fields.find("answer_type"));
  const std::string answer = item.answers.empty() ? "" : item.answers.front();
  if (type == "integer") return 0;
  if (type != "float" && (!type.empty() || !parse_number(answer))) return std::nullopt;
  const size_t shown = answer.size() - std::min(answer.find('.'), answer.size() - 1) - 1;
  const double decimals = parse_number(fields.text(fields.find("precision")))
                              .value_or(answer.empty() ? 2 : static_cast<double>(shown));
  return static_cast<int64_t>(std::clamp(decimals, 0.0, kMostDecimals));
}

// Settles how an item without choices is scored.
void settle_kind(const Fields& fields, Item& item) {
  if (!item.choices.empty()) return;
  if (item.metric == Metric::mathvista) item.decimals = decimals_of(fields, item);
  if (item.metric != Metric::multiple_choice || !is_open_question(fields, item)) return;
  const auto is_number = [](const std::string& answer) { return parse_number(answer).has_value(); };
  const bool are_numbers = !item.answers.empty() && std::ranges::all_of(item.answers, is_number);
  item.metric = are_numbers ? Metric::numeric : Metric::normalized_match;
}

std::string as_compared(const std::string& answer, const Item& item, std::string_view column) {
  if (item.metric == Metric::count) {
    const std::optional<int64_t> count = parse_count(answer);
    if (!count) fail("{} must be a count, not {}", column, as_json_string(answer));
    return std::to_string(*count);
  }
  if (item.metric != Metric::numeric && !item.decimals) return answer;
  const std::vector<std::string> numbers = numbers_in(answer);
  if (numbers.size() != 1) {
    fail("{} must hold one number, but holds {}; --gold-pattern can pick it out", column, numbers.size());
  }
  return numbers.front();
}

}  // namespace

AnswerReader::AnswerReader(const Task& task, const std::vector<std::string>& template_columns)
    : chosen_column_(task.answer_column),
      format_(task.answer_format),
      by_likelihood_(task.by_likelihood),
      is_of_examples_(task.is_of_examples),
      extract_(task.gold_pattern, "--gold-pattern"),
      normalize_(task) {
  if (task.metric == Metric::count) {
    usual_columns_.insert(usual_columns_.end(), {"count", "number"});
  } else if (grades_text(task.metric.value_or(Metric::none))) {
    for (const std::string_view column : {"answerKey", "label"}) {
      if (std::ranges::count(template_columns, column) + std::ranges::count(task.data_columns, column) == 0) {
        usual_columns_.push_back(column);
      }
    }
  }
}

std::string AnswerReader::column_of(const Fields& fields) const {
  return fields.choose(chosen_column_, std::span<const std::string_view>(usual_columns_));
}

// Text cannot tell a list of accepted answers from an answer that is a list.
bool AnswerReader::is_list_of_answers(const Fields& fields, const std::string& column, const Json& list,
                                      Metric metric) const {
  if (format_ && format_ != AnswerFormat::index) return format_ == AnswerFormat::list;
  if (lower_case(column).ends_with("answers") || metric == Metric::multiple_choice ||
      metric == Metric::count) {
    return true;
  }
  const auto is_worded = [](const Json& it) { return it.is_string() || it.contains("answer"); };
  if (list.empty() || metric == Metric::mathvista || !std::ranges::all_of(list, is_worded)) return false;
  // These metrics are made for several answers, and so are VLMEvalKit's tables, which have an index.
  if (metric == Metric::vqa_accuracy || metric == Metric::anls || metric == Metric::mmmu) return true;
  if (!fields.is_from_table()) return false;
  if (list.size() == 1 || metric == Metric::none || !fields.find("index").empty()) return true;
  fields.record().reject(column,
                         "could list several accepted answers, or be one answer that is a list; give "
                         "--answer-format list or --answer-format text");
}

std::vector<std::string> AnswerReader::texts_of(const Fields& fields, const std::string& column,
                                                Metric metric) const {
  const Json value =
      lower_case(column).ends_with("answers") ? fields.structure(column) : fields.literal(column);
  if (value.is_array() && fields.record().is_text(column) &&
      !is_list_of_answers(fields, column, value, metric)) {
    return {fields.text(column)};
  }
  std::vector<std::string> texts = fields.texts_in(value, column);
  // SQuAD 2.0 has questions to which the right answer is none, and a blank page has an empty transcript.
  const bool is_blank_page =
      metric == Metric::cer && fields.is_from_table() && (!column.empty() || !fields.find("answer").empty());
  if (texts.empty() && (value.is_object() || is_blank_page)) return {""};
  return texts;
}

void AnswerReader::read(const Fields& fields, const std::optional<std::string>& target,
                        const std::vector<std::string>& labels, Item& item) const {
  const std::string column = target ? "--doc-to-target" : column_of(fields);
  std::vector<std::string>& answers = item.answers;
  if (const Json list = parse_python_list(target.value_or("")); !list.is_null()) {
    answers = fields.texts_in(list, column);
  } else {
    answers = target ? std::vector{*target} : texts_of(fields, column, item.metric);
  }
  // Test splits have these in place of their answers.
  if (takes_choices(item.metric) || item.metric == Metric::perplexity) std::erase(answers, "");
  if (item.metric == Metric::mmmu) std::erase(answers, "?");
  if (!answers.empty()) item.worked_answer = trimmed(answers.front());
  if (item.metric == Metric::perplexity) {
    if (answers.size() > 1) fields.record().reject(column, "must be one text to score, not several");
    return;
  }
  // An example's answer may hold its reasoning. Only a bare choice is respelled, as its letter or its text.
  const bool is_one_choice =
      item.is_choice() && !item.choices.empty() && (by_likelihood_ || names_a_choice(item));
  if (is_of_examples_ && !is_one_choice) return;

  const bool is_plain_integer =
      labels.empty() && item.metric != Metric::mathvista && fields.value(column).is_number_integer();
  blaming(item.place, [&] {
    apply_gold_pattern(column, item);
    settle_kind(fields, item);
    if (item.is_choice()) {
      name_by_letters(item, labels, target || format_ == AnswerFormat::index || is_plain_integer);
    } else {
      for (std::string& answer : answers) answer = as_compared(normalize_(answer, item), item, column);
    }
  });
  if (!item.is_choice() || answers.empty()) return;
  const bool is_said_in_full = !item.choices.empty() && by_likelihood_;
  item.worked_answer = is_said_in_full ? item.choices[answers.front().front() - 'A'] : answers.front();
}

void AnswerReader::apply_gold_pattern(std::string_view column, Item& item) const {
  for (std::string& answer : item.answers) {
    const std::optional<std::string> part = extract_(answer);
    if (!part && !is_of_examples_) fail("--gold-pattern matches nothing in {}", column);
    answer = part.value_or(answer);
  }
}

}  // namespace shoal::eval
