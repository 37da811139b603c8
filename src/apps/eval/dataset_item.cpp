// Turns one record of a data file into an item.

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "apps/eval/answers.h"
#include "apps/eval/dataset.h"
#include "apps/eval/diagram_labels.h"
#include "base/error.h"
#include "base/units.h"
#include "engine/decoding.h"
#include "engine/request_json.h"
#include "engine/validation.h"
#include "image/image.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

// A path has a dot, or is too short.
bool is_base64(std::string_view cell) {
  constexpr size_t kMaxPathLength = 4096;
  const auto belongs = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("+/=-_\r\n").find(static_cast<char>(c)) != std::string_view::npos;
  };
  return cell.size() > kMaxPathLength ||
         (cell.size() > kMaxReferenceLength && std::ranges::all_of(cell, belongs) &&
          (!cell.starts_with('/') || cell.starts_with("/9j/")));
}

}  // namespace

Item Dataset::read_item(const Fields& fields, int64_t index) const {
  const std::string id = fields.choose(task_.id_column, {"id", "index", "question_id", "questionId"});
  Item item = {.id = fields.record().has(id) ? fields.id(id) : std::to_string(index),
               .place = fields.place()};

  // Each item draws its own random numbers, wherever it stands and whenever it runs.
  GenerationOptions defaults = defaults_;
  defaults.seed = seed_within_run(defaults_.seed.value_or(0), item.id);
  if (policy_ != nullptr) {
    read_robot_step(fields, defaults, item);
  } else {
    read_question(fields, defaults, item);
  }
  other_columns_.carry_data(fields, image_folder_, item);
  return item;
}

void Dataset::read_robot_step(const Fields& fields, const GenerationOptions& defaults, Item& item) const {
  item.actions = fields.numbers(fields.choose(task_.answer_column, {"answer", "actions", "answers"}));
  Json keys = other_columns_.take_settings(fields);
  if (const std::optional<std::string> instruction = read_prompt(fields, item)) {
    keys["instruction"] = *instruction;
  }
  item.request = read_observation(JsonObject::of(std::move(keys), item.place),
                                  {.options = defaults, .observation = task_.observation}, image_folder_);
  item.request.images = in_image_folder(read_images(fields, image_column(fields)));
  blaming(item.place, [&] { policy_->validate(item.request); });
}

void Dataset::read_question(const Fields& fields, const GenerationOptions& defaults, Item& item) const {
  if (task_.metric == Metric::multiple_choice || prompt_template_) item.choices = read_choices(fields);
  const std::vector<std::string> images = read_images(fields, image_column(fields));
  if (task_.metric == Metric::pointing) {
    read_targets(fields, item);
  } else {
    read_answers(fields, item);
  }
  if (label_template_ && task_.metric == Metric::multiple_choice) word_as_diagram(fields, item);
  if (task_.prompt_column) fields.choose(task_.prompt_column, {});

  Json keys = other_columns_.take_settings(fields);
  for (const auto& entry : keys.items()) item.setting_keys.push_back(entry.key());
  if (!has_messages_or_ids(keys) || fields.record().has("prompt")) {
    const std::optional<std::string> prompt = read_prompt(fields, item);
    if (!prompt) {
      fail("{}: has no prompt, question, messages or input_ids; name its column with --prompt-column",
           item.place);
    }
    keys["prompt"] = *prompt;
  }
  keys["images"] = images;
  const JsonObject line = respelled(JsonObject::of(std::move(keys), item.place));
  Request& request = item.request = read_request(line, defaults, image_folder_);
  item.sample_count = read_sample_count(line);
  GenerationOptions& options = request.options;
  prefer_greedy(options);
  blaming(item.place, [&] { shoal::validate(request); });
  if (item.targets && request.images.empty()) fail("{}: has no image to point in", item.place);
  if (task_.by_likelihood || task_.metric == Metric::perplexity) {
    if (item.sample_count > 1) line.reject("n", "does not apply where text is scored and none is generated");
    if (options.prompt_logprobs) {
      line.reject("prompt_logprobs",
                  "does not apply to this metric; logprobs gives those of the scored tokens");
    }
  }
  if (task_.metric == Metric::perplexity && !item.has_answer() && request.prompt) options.raw = true;
  if (task_.by_likelihood && item.choices.empty()) {
    fail("{}: has no choices, options or columns A, B and so on; see --choices-column", item.place);
  }
}

std::vector<std::string> Dataset::read_images(const Fields& fields, const std::string& column) const {
  std::vector<std::string> sources = fields.texts(column);
  if (sources.size() == 1 && sources[0].size() <= kMaxReferenceLength && records_.is_table()) {
    const std::string key = fields.id(column);
    if (const auto row = rows_with_images_.find(key); row != rows_with_images_.end()) {
      sources = fields_of(row->second).texts(column);
    } else if (parse_integer(key) && !path_exists(image_folder_ / key)) {
      fields.record().reject(
          column, fmt::format("refers to the row with the index {}, but none such has an image", key));
    }
  }
  for (std::string& source : sources) {
    if (!is_url(source)) {
      source = is_base64(source) ? fmt::format("data:;base64,{}", source) : std::string(trimmed(source));
    }
  }
  return sources;
}

std::vector<std::string> Dataset::in_image_folder(std::vector<std::string> sources) const {
  for (std::string& source : sources) source = resolve_image_source(source, image_folder_);
  return sources;
}

std::vector<std::string> Dataset::read_choices(const Fields& fields) const {
  const std::string column = fields.choose(task_.choices_column, {"choices", "options"});
  std::vector<std::string> choices = fields.texts(column);
  if (column.empty()) {
    for (char letter = 'A'; letter <= 'Z' && !fields.find({&letter, 1}).empty(); ++letter) {
      choices.push_back(fields.text(fields.take(fields.find({&letter, 1}))));
    }
    while (!choices.empty() && choices.back().empty()) choices.pop_back();
  }
  if (choices.size() > kMaxChoices || (choices.size() == 1 && task_.metric == Metric::multiple_choice)) {
    fail("{}: has {}, but must have from 2 to {}", fields.place(), counted(std::ssize(choices), "choice"),
         kMaxChoices);
  }
  return choices;
}

std::string Dataset::list_choices(const Item& item) const {
  const std::vector<std::string>& choices = item.choices;
  if (!item.shows_letters) return fmt::to_string(fmt::join(choices, "\n"));
  std::string lines;
  for (size_t i = 0; i < choices.size(); ++i) {
    lines += (i > 0 ? "\n" : "") + choice_template_.fill([&](const std::string& name) {
      if (name != "letter" && name != "text") {
        fail("--choice-template knows {{letter}} and {{text}}, not {{{}}}", name);
      }
      return name == "text" ? std::string(trimmed(choices[i])) : letter_of(i);
    });
  }
  return lines;
}

std::optional<std::string> Dataset::read_prompt(const Fields& fields, const Item& item) const {
  const std::vector<std::string>& choices = item.choices;
  const std::string column =
      policy_ != nullptr ? fields.choose(task_.prompt_column, {"instruction", "prompt"})
                         : fields.choose(task_.prompt_column, {"prompt", "question", "query", "text"});
  if (const std::optional<PromptTemplate>& wording =
          item.shows_letters ? prompt_template_ : label_template_) {
    return wording->fill([&](const std::string& name) {
      if (name == "choices" && !choices.empty()) return list_choices(item);
      const bool means_prompt = name == "prompt" || name == "question";
      const std::string found =
          means_prompt && (task_.prompt_column || fields.find(name).empty()) ? column : fields.find(name);
      if (found.empty()) blaming("--prompt-template", [&] { fields.reject_missing(name); });
      return fields.text(found);
    });
  }
  if (!fields.record().has(column)) return std::nullopt;
  std::string question = fields.text(column);
  const auto is_shown = [&](const std::string& choice) { return question.find(choice) != std::string::npos; };
  if (choices.empty() || task_.by_likelihood ||
      (column == "prompt" && std::ranges::all_of(choices, is_shown))) {
    return question;
  }
  const std::string hint = fields.text(fields.take(fields.find("hint")));
  return fmt::format("{}{}\n{}\nAnswer with the letter of the right option.", hint.empty() ? "" : hint + "\n",
                     question, list_choices(item));
}

// A table cannot tell a list of accepted answers from an answer that is a list.
std::vector<std::string> Dataset::read_answer_texts(const Fields& fields, const std::string& column) const {
  const Json value = fields.value(column);
  if (!records_.is_table() || !value.is_array()) return fields.texts(column);
  if (task_.has_answer_lists) {
    return *task_.has_answer_lists ? fields.texts(column) : std::vector{fields.text(column)};
  }
  if (lower_case(column).ends_with("answers") || task_.metric == Metric::multiple_choice ||
      task_.metric == Metric::count) {
    return fields.texts(column);
  }
  const auto is_worded = [](const Json& it) { return it.is_string() || it.contains("answer"); };
  if (value.empty() || !std::ranges::all_of(value, is_worded)) return {fields.text(column)};
  // These metrics are made for several answers, and so are VLMEvalKit's tables, which have an index.
  if (value.size() == 1 || task_.metric == Metric::vqa_accuracy || task_.metric == Metric::anls ||
      task_.metric.value_or(Metric::none) == Metric::none || !fields.find("index").empty()) {
    return fields.texts(column);
  }
  fields.record().reject(column,
                         "could list several accepted answers, or be one answer that is a list; give "
                         "--answer-format list or --answer-format text");
}

void Dataset::read_answers(const Fields& fields, Item& item) const {
  const std::string column = task_.metric == Metric::count
                                 ? fields.choose(task_.answer_column, {"answers", "answer", "count"})
                                 : fields.choose(task_.answer_column, {"answers", "answer"});
  item.answers = read_answer_texts(fields, column);
  if (task_.metric == Metric::perplexity) {
    std::erase(item.answers, "");
    if (item.answers.size() > 1) fields.record().reject(column, "must be one text to score, not several");
    return;
  }
  // A blank page has an empty transcript.
  const bool has_column = !column.empty() || !fields.find("answer").empty();
  if (task_.metric == Metric::cer && records_.is_table() && has_column && item.answers.empty()) {
    item.answers = {""};
  }

  const bool is_index = fields.value(column).is_number_integer();
  for (std::string& answer : item.answers) {
    answer = std::string(trimmed(answer));
    if (task_.metric == Metric::multiple_choice) {
      answer = letter_of(blaming(item.place, [&] { return right_choice(answer, is_index, item.choices); }));
    } else if (task_.metric == Metric::count) {
      const std::optional<int64_t> count = parse_count(answer);
      if (!count) {
        fields.record().reject(column, fmt::format("must be a count, not {}", as_json_string(answer)));
      }
      answer = std::to_string(count.value_or(0));
    }
  }
}

void Dataset::read_targets(const Fields& fields, Item& item) const {
  const std::string column = fields.choose(task_.answer_column, {"points"});
  if (!fields.record().has(column)) return;
  const std::vector<Point> targets = fields.points(column);
  item.masks = in_image_folder(read_images(fields, fields.choose(std::nullopt, {"masks", "mask"})));
  if (!targets.empty() && item.masks.size() != targets.size() && item.masks.size() != 1) {
    fail("{}: has {} and {}; give `masks` a PNG for each point, or one for all", item.place,
         counted(std::ssize(targets), "point"), counted(std::ssize(item.masks), "mask"));
  }
  item.targets = targets;
}

}  // namespace shoal::eval
