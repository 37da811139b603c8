#include "apps/eval/task.h"

#include <algorithm>
#include <map>

namespace shoal::eval {
namespace {

const std::map<std::string, Metric>& metrics_by_name() {
  static const std::map<std::string, Metric> metrics = {{"none", Metric::none},
                                                        {"exact_match", Metric::exact_match},
                                                        {"vqa_accuracy", Metric::vqa_accuracy},
                                                        {"anls", Metric::anls},
                                                        {"relaxed_accuracy", Metric::relaxed_accuracy},
                                                        {"multiple_choice", Metric::multiple_choice},
                                                        {"count", Metric::count},
                                                        {"pointing", Metric::pointing},
                                                        {"cer", Metric::cer},
                                                        {"perplexity", Metric::perplexity},
                                                        {"action_mse", Metric::action_mse}};
  return metrics;
}

}  // namespace

std::string name_of(Metric metric) {
  return std::ranges::find(metrics_by_name(), metric, [](const auto& entry) { return entry.second; })->first;
}

const OptionTable<Task>& task_options() {
  const OptionType column = takes::text("NAME");
  const OptionType wording = takes::with_line_breaks(takes::text("TEXT"));
  static const OptionTable<Task> table = {
      {"data", &Task::data, takes::text("FILE"), "The data set, as JSON Lines, a JSON array, CSV or TSV",
       kKeepsResults},
      {"metric", &Task::metric, takes::choice<Metric>({metrics_by_name().begin(), metrics_by_name().end()}),
       "How to score the outputs; not needed if the data has no answers"},
      {"choose_by", &Task::by_likelihood, takes::choice<bool>({{"letter", false}, {"likelihood", true}}),
       "For multiple_choice, whether to generate a letter or to take the likeliest choice"},
      {"scoring", &Task::scoring,
       takes::choice<Scoring>({{"standard", Scoring::standard}, {"molmo", Scoring::deitke}}),
       "Score by the rules of the metric's authors, or by those of the named paper"},
      {"limit", &Task::limit, takes::integer(1), "Evaluate only the first N items", kKeepsResults},
      {"group_by", &Task::group_by, takes::texts("COLUMN"),
       "Also report a score for each value of this column", kKeepsResults},
      {"submission_id", &Task::submission_id, takes::text("KEY"),
       "The key of an item's id in submission.json", kKeepsResults},
      {"id_column", &Task::id_column, column,
       "The column of ids (default: id, index, question_id or questionId)"},
      {"prompt_column", &Task::prompt_column, column,
       "The column of prompts (default: prompt, question, query or text)"},
      {"image_column", &Task::image_column, column,
       "The column of images (default: images, image, image_path or image_url)"},
      {"answer_column", &Task::answer_column, column,
       "The column of answers (default: answers or answer; points for pointing)"},
      {"choices_column", &Task::choices_column, column,
       "The column of choices (default: choices, options, or A, B and so on)"},
      {"image_folder", &Task::image_folder, takes::text("DIR"),
       "The folder that image paths are relative to (default: the data's)", kKeepsResults},
      {"prompt_template", &Task::prompt_template, wording,
       "A prompt in which {column} and {choices} are filled in"},
      {"choice_template", &Task::choice_template, wording,
       "How each line of {choices} is written (default: {letter}. {text})"},
      {"label_template", &Task::label_template, wording,
       "The prompt for items whose choices are a diagram's letter labels, as in AI2D"},
      {"data_column", &Task::data_columns, takes::texts("NAME"),
       "Only copy this column to the results, even if it looks like a setting"},
      {"setting_column", &Task::setting_columns, takes::texts("NAME"),
       "Take this column, such as temperature, as a setting of each request"},
      {"answer_format", &Task::has_answer_lists, takes::choice<bool>({{"text", false}, {"list", true}}),
       "Whether a cell like ['a', 'b'] is one answer or a list of accepted answers"},
  };
  return table;
}

}  // namespace shoal::eval
