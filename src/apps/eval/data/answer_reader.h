#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/eval/data/fields.h"
#include "apps/eval/scoring/text_rules.h"
#include "apps/eval/task.h"

namespace shoal::eval {

// Reads a record's accepted answers, in the form in which its metric compares them.
class AnswerReader {
 public:
  // The prompt's columns hold no answer.
  AnswerReader(const Task& task, const std::vector<std::string>& template_columns);

  // The item has its metric and its choices, of which `labels` are the data's own names. An open question
  // among multiple choices gets a metric that fits it. A `target` replaces the column.
  void read(const Fields& fields, const std::optional<std::string>& target,
            const std::vector<std::string>& labels, Item& item) const;

 private:
  void apply_gold_pattern(std::string_view column, Item& item) const;
  std::string column_of(const Fields& fields) const;
  std::vector<std::string> texts_of(const Fields& fields, const std::string& column, Metric metric) const;
  bool is_list_of_answers(const Fields& fields, const std::string& column, const Json& list,
                          Metric metric) const;

  std::optional<std::string> chosen_column_;
  std::vector<std::string_view> usual_columns_ = {"answers", "answer"};
  std::optional<AnswerFormat> format_;
  bool by_likelihood_;
  bool is_of_examples_;
  Extractor extract_;
  Normalizer normalize_;
};

}  // namespace shoal::eval
