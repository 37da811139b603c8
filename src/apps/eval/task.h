#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/option.h"
#include "shoal/request.h"

namespace shoal::eval {

enum class Metric : uint8_t {
  none,
  exact_match,
  vqa_accuracy,
  anls,
  relaxed_accuracy,
  multiple_choice,
  count,
  pointing,
  cer,
  perplexity,
  action_mse,
};

std::string name_of(Metric metric);

// Whose rules decide what a completion means and scores.
enum class Scoring : uint8_t {
  standard,  // those of each metric's authors
  deitke,    // those behind the scores of Deitke et al. 2024
};

// What to evaluate, and how to read it. The fields are `shoal eval`'s flags of the same names.
struct Task {
  std::string data;
  std::optional<Metric> metric;
  std::optional<int64_t> limit;
  bool by_likelihood = false;  // --choose-by
  Observation observation;     // for what a policy's items leave out

  std::optional<std::string> id_column;
  std::optional<std::string> prompt_column;
  std::optional<std::string> image_column;
  std::optional<std::string> answer_column;
  std::optional<std::string> choices_column;
  std::optional<std::string> image_folder;
  std::optional<std::string> prompt_template;
  std::optional<std::string> choice_template;

  std::vector<std::string> group_by;
  std::string submission_id = "question_id";
  Scoring scoring = Scoring::standard;
  std::optional<std::string> label_template;
  std::vector<std::string> data_columns;
  std::vector<std::string> setting_columns;
  std::optional<bool> has_answer_lists;  // --answer-format
};

const OptionTable<Task>& task_options();

// One record of the data, understood.
struct Item {
  std::string id;  // as JSON
  std::string place;
  Request request;

  std::vector<std::string> answers;  // of a multiple choice, letters; of a count, digits
  std::vector<std::string> choices;
  std::optional<std::vector<Point>> targets;  // to point at; empty if there is nothing
  std::vector<std::string> masks;             // one for each target, or one for all
  std::vector<double> actions;                // the right ones, time by time
  bool shows_letters = true;                  // before the choices in its prompt
  int64_t sample_count = 1;
  std::vector<std::string> setting_keys;  // as the record spells them
  std::string data;                       // see Label

  bool has_answer() const { return !answers.empty() || targets || !actions.empty(); }
};

}  // namespace shoal::eval
