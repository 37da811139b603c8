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
  numeric,
  normalized_match,
  mmmu,
  mathvista,
};

std::string name_of(Metric metric);
// Throws for an unknown name.
Metric metric_named(const std::string& name);
bool is_lower_better(Metric metric);
// Whether each item scores from 0 to 1.
bool is_share(Metric metric);
// Whether it also scores the text of an output.
bool grades_text(Metric metric);
// Whether its items may have choices.
bool takes_choices(Metric metric);

enum class AnswerFormat : uint8_t { text, list, index };

enum class FewshotSampler : uint8_t {
  first_n,
  random,
  random_with_spare,  // it draws one more, as lm-evaluation-harness does where the item might be among them
};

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
  std::optional<AnswerFormat> answer_format;
  std::optional<int64_t> first_images;

  // In Jinja.
  std::optional<std::string> doc_to_text;
  std::optional<std::string> doc_to_choice;
  std::optional<std::string> doc_to_target;
  std::optional<std::string> doc_to_metric;
  std::optional<std::string> description;

  std::optional<std::string> system;
  std::optional<std::string> target_delimiter;
  int64_t num_fewshot = 0;
  std::optional<std::string> fewshot_data;
  FewshotSampler fewshot_sampler = FewshotSampler::first_n;
  int64_t fewshot_seed = 1234;
  std::optional<std::string> fewshot_by;

  std::optional<std::string> answer_pattern;
  std::optional<std::string> flexible_pattern;
  std::optional<std::string> gold_pattern;
  std::vector<std::string> regexes_to_ignore;
  bool ignore_case = false;

  int64_t num_samples = 1;
  std::vector<int64_t> pass_at_k;

  bool is_of_examples = false;  // no flag: their answers are only shown, so need not suit the metric

  // Whether it scores given text, and generates none.
  bool scores_text() const { return by_likelihood || metric == Metric::perplexity; }
};

const OptionTable<Task>& task_options();
// Throws for flags that do not go together.
void validate(const Task& task);

// One record of the data, understood.
struct Item {
  std::string id;  // as JSON
  std::string place;
  Request request;
  Metric metric = Metric::none;  // the task's, unless the item has its own

  std::vector<std::string> answers;  // of a multiple choice, letters; of a count, digits
  std::vector<std::string> choices;
  std::optional<std::vector<Point>> targets;  // to point at; empty if there is nothing
  std::vector<std::string> masks;             // one for each target, or one for all
  std::vector<double> actions;                // the right ones, time by time
  bool shows_letters = true;                  // before the choices in its prompt
  int64_t sample_count = 1;
  std::vector<std::string> setting_keys;  // as the record spells them
  std::string data;                       // see Label

  std::optional<int64_t> decimals;  // of an answer that MathVista compares as a number
  std::string description;
  std::string worked_answer;                                // what follows its prompt where it is an example
  std::string fewshot_key;                                  // its value of --fewshot-by
  std::vector<std::pair<std::string, std::string>> groups;  // columns of --group-by, and its values

  // Without `choices`, its prompt lists them.
  bool is_choice() const {
    return metric == Metric::multiple_choice || (takes_choices(metric) && !choices.empty());
  }
  bool has_answer() const { return !answers.empty() || targets || !actions.empty(); }
};

}  // namespace shoal::eval
