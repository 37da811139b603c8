#include "apps/eval/task.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "engine/request_json.h"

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
                                                        {"action_mse", Metric::action_mse},
                                                        {"numeric", Metric::numeric},
                                                        {"normalized_match", Metric::normalized_match},
                                                        {"mmmu", Metric::mmmu},
                                                        {"mathvista", Metric::mathvista}};
  return metrics;
}

}  // namespace

std::string name_of(Metric metric) {
  return std::ranges::find(metrics_by_name(), metric, [](const auto& entry) { return entry.second; })->first;
}

Metric metric_named(const std::string& name) {
  const auto found = metrics_by_name().find(name);
  if (found == metrics_by_name().end()) fail("there is no metric {}", as_json_string(name));
  return found->second;
}

bool is_lower_better(Metric metric) {
  return metric == Metric::cer || metric == Metric::perplexity || metric == Metric::action_mse;
}

bool is_share(Metric metric) { return metric != Metric::none && !is_lower_better(metric); }

bool grades_text(Metric metric) { return is_share(metric) && metric != Metric::pointing; }

bool takes_choices(Metric metric) {
  return metric == Metric::multiple_choice || metric == Metric::mmmu || metric == Metric::mathvista;
}

void validate(const Task& task) {
  const Metric metric = task.metric.value_or(Metric::none);
  if (task.by_likelihood && metric != Metric::multiple_choice) {
    fail("--choose-by likelihood needs --metric multiple_choice");
  }
  const std::map<std::string_view, bool> for_outputs = {{"--answer-pattern", task.answer_pattern.has_value()},
                                                        {"--num-samples", task.num_samples > 1}};
  for (const auto& [flag, is_given] : for_outputs) {
    if (is_given && task.scores_text()) {
      fail("{} does not apply where text is scored and none is generated", flag);
    }
  }
  const std::map<std::string_view, bool> for_grades = {
      {"--doc-to-metric", task.doc_to_metric.has_value()},
      {"--flexible-pattern", task.flexible_pattern.has_value()},
      {"--pass-at-k", !task.pass_at_k.empty()}};
  for (const auto& [flag, is_given] : for_grades) {
    if (is_given && (task.by_likelihood || (metric != Metric::none && !grades_text(metric)))) {
      fail("{} needs a --metric that scores generated text from 0 to 1", flag);
    }
  }
  const bool has_preamble = task.num_fewshot > 0 || task.system || task.description;
  if ((task.num_fewshot > 0 && metric == Metric::pointing) ||
      (has_preamble && metric == Metric::action_mse)) {
    fail("--metric {} takes no {}", name_of(metric),
         task.num_fewshot > 0 ? "--num-fewshot" : "--system or --description");
  }
}

const OptionTable<Task>& task_options() {
  const OptionType jinja = takes::with_line_breaks(takes::text("JINJA"));
  const OptionType pattern = takes::text("REGEX");
  const OptionType column = takes::text("NAME");
  const OptionType wording = takes::with_line_breaks(takes::text("TEXT"));
  static const OptionTable<Task> table = {
      {"data", &Task::data, takes::text("FILE|DIR"),
       "The data set, as JSON Lines, a JSON array, CSV or TSV; or the folder that `fetch` filled",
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
      {"answer_format", &Task::answer_format,
       takes::choice<AnswerFormat>(
           {{"text", AnswerFormat::text}, {"list", AnswerFormat::list}, {"index", AnswerFormat::index}}),
       "Whether a cell like ['a', 'b'] is one answer or a list of accepted answers; or that digits count the "
       "choices from 0"},
      {"first_images", &Task::first_images, takes::integer(0), "Show only the first N images of each item"},
      {"doc_to_text", &Task::doc_to_text, jinja, "The prompt, as a Jinja template of the item's columns"},
      {"doc_to_choice", &Task::doc_to_choice, jinja, "The list of choices, likewise"},
      {"doc_to_target", &Task::doc_to_target, jinja, "The answer, likewise"},
      {"doc_to_metric", &Task::doc_to_metric, jinja, "The name of the item's own metric, likewise"},
      {"description", &Task::description, jinja, "What stands before the examples and the prompt, likewise"},
      {"system",
       &Task::system,
       wording,
       "The system message of items that have none",
       0,
       {"system_prompt", "system_instruction"}},
      {"target_delimiter", &Task::target_delimiter, wording,
       "What stands between a raw prompt and its answer (default: a space, if there is none)"},
      {"num_fewshot", &Task::num_fewshot, takes::integer(0, 10'000),
       "Show N solved examples before each item"},
      {"fewshot_data", &Task::fewshot_data, takes::text("FILE"),
       "The examples, laid out as the data is (default: those that `fetch` stored beside it)", kKeepsResults},
      {"fewshot_sampler", &Task::fewshot_sampler,
       takes::choice<FewshotSampler>({{"first_n", FewshotSampler::first_n},
                                      {"random", FewshotSampler::random},
                                      {"random_with_spare", FewshotSampler::random_with_spare}}),
       "Whether to show the first examples, or to draw them for each item as lm-evaluation-harness does"},
      {"fewshot_seed", &Task::fewshot_seed, takes::integer(0, std::numeric_limits<uint32_t>::max()),
       "The seed of that draw"},
      {"fewshot_by", &Task::fewshot_by, takes::text("COLUMN"),
       "Show only examples that share the item's value of this column"},
      {"answer_pattern", &Task::answer_pattern, pattern,
       "Score only the output's last match of this, or that match's group"},
      {"flexible_pattern", &Task::flexible_pattern, pattern,
       "Also report flexible_extract, the score with this in place of --answer-pattern"},
      {"gold_pattern", &Task::gold_pattern, pattern,
       "Keep only the last match of this, or that match's group, of the data's answers"},
      {"regexes_to_ignore", &Task::regexes_to_ignore, takes::texts("REGEX"),
       "Remove the matches of this from outputs and answers"},
      {"ignore_case", &Task::ignore_case, takes::toggle(), "Compare outputs and answers in lower case"},
      {"num_samples",
       &Task::num_samples,
       takes::integer(1, kMaxSamples),
       "Sample N outputs for each item, and also report pass@k and majority_vote",
       0,
       {"repeats", "n"}},
      {"pass_at_k", &Task::pass_at_k, takes::counts(kMaxSamples),
       "The values of k (default: 1 and the number of samples)", kKeepsResults},
  };
  return table;
}

}  // namespace shoal::eval
