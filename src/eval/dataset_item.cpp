// Turns one record of a data file into an item.

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/digest.h"
#include "core/error.h"
#include "core/random.h"
#include "core/units.h"
#include "engine/frontend.h"
#include "engine/request_json.h"
#include "eval/answers.h"
#include "eval/dataset.h"
#include "image/image.h"
#include "policy/observation_json.h"
#include "policy/policy.h"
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
  defaults.seed = static_cast<int64_t>(random_bits(defaults_.seed.value_or(0), short_digest_of(item.id)));
  if (is_for_policy_) {
    read_observation(fields, defaults, item);
  } else {
    read_question(fields, defaults, item);
  }
  return item;
}

void Dataset::read_observation(const Fields& fields, const GenerationOptions& defaults, Item& item) const {
  Json keys = fields.request_keys(policy::is_request_key);
  if (const std::optional<std::string> instruction = read_prompt(fields, {})) {
    keys["instruction"] = *instruction;
  }
  item.request = policy::read_request(
      JsonObject::of(std::move(keys), item.place),
      {.options = defaults, .observation = Observation{.num_steps = task_.num_steps}}, picture_folder_);
  item.request.images = read_pictures(fields, image_column(fields));
  blaming(item.place, [&] { policy::validate_observation(item.request); });
  item.actions = fields.numbers(fields.choose(task_.answer_column, {"answer", "actions", "answers"}));
}

void Dataset::read_question(const Fields& fields, const GenerationOptions& defaults, Item& item) const {
  if (task_.metric == Metric::multiple_choice || prompt_template_) item.choices = read_choices(fields);
  Json keys = fields.request_keys(is_request_key);
  if (prompt_template_) {
    keys.erase("messages");
    keys.erase("input_ids");
  }
  Request& request = item.request =
      read_request(JsonObject::of(std::move(keys), item.place), defaults, picture_folder_);
  const std::vector<std::string> pictures = read_pictures(fields, image_column(fields));
  request.images.insert(request.images.begin(), pictures.begin(), pictures.end());
  const bool is_worded = !request.messages.empty() || !request.input_ids.empty();
  if (!is_worded || fields.record().has("prompt")) request.prompt = read_prompt(fields, item.choices);
  if (!is_worded && !request.prompt) {
    fail("{}: has no prompt, question, messages or input_ids; name its column with --prompt-column",
         item.place);
  }
  GenerationOptions& options = request.options;
  if (!options.temperature && !options.top_p && !options.top_k) options.temperature = 0;
  blaming(item.place, [&] { shoal::validate(request); });

  if (task_.metric == Metric::pointing) {
    read_targets(fields, item);
  } else {
    read_answers(fields, item);
  }
  if (task_.metric == Metric::perplexity && !item.has_answer() && request.prompt) options.raw = true;
  if (task_.by_likelihood && item.choices.empty()) {
    fail("{}: has no choices, options or columns A, B and so on; see --choices-column", item.place);
  }
}

std::vector<std::string> Dataset::read_pictures(const Fields& fields, const std::string& column) const {
  std::vector<std::string> sources = fields.texts(column);
  if (sources.size() == 1 && sources[0].size() <= kMaxReferenceLength && records_.is_table()) {
    const std::string key = fields.id(column);
    if (const auto row = rows_with_pictures_.find(key); row != rows_with_pictures_.end()) {
      sources = fields_of(row->second).texts(column);
    } else if (parse_integer(key) && !path_exists(picture_folder_ / key)) {
      fields.record().reject(
          column, fmt::format("refers to the row with the index {}, but none such has a picture", key));
    }
  }
  for (std::string& source : sources) {
    if (is_url(source)) continue;
    source = is_base64(source) ? fmt::format("data:;base64,{}", source)
                               : (picture_folder_ / trimmed(source)).string();
  }
  return sources;
}

std::vector<std::string> Dataset::read_choices(const Fields& fields) const {
  const std::string column = fields.choose(task_.choices_column, {"choices", "options"});
  std::vector<std::string> choices = fields.texts(column);
  if (column.empty()) {
    for (char letter = 'A'; letter <= 'Z' && !fields.find({&letter, 1}).empty(); ++letter) {
      choices.push_back(fields.text(fields.find({&letter, 1})));
    }
    while (!choices.empty() && choices.back().empty()) choices.pop_back();
  }
  if (choices.size() > kMaxChoices || (choices.size() == 1 && task_.metric == Metric::multiple_choice)) {
    fail("{}: has {}, but must have from 2 to {}", fields.place(), counted(std::ssize(choices), "choice"),
         kMaxChoices);
  }
  return choices;
}

std::string Dataset::list_choices(const std::vector<std::string>& choices) const {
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

std::optional<std::string> Dataset::read_prompt(const Fields& fields,
                                                const std::vector<std::string>& choices) const {
  const std::string column =
      is_for_policy_ ? fields.choose(task_.prompt_column, {"instruction", "prompt"})
                     : fields.choose(task_.prompt_column, {"prompt", "question", "query", "text"});
  if (prompt_template_) {
    return prompt_template_->fill([&](const std::string& name) {
      if (name == "choices" && !choices.empty()) return list_choices(choices);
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
  const std::string hint = fields.text(fields.find("hint"));
  return fmt::format("{}{}\n{}\nAnswer with the letter of the right option.", hint.empty() ? "" : hint + "\n",
                     question, list_choices(choices));
}

void Dataset::read_answers(const Fields& fields, Item& item) const {
  const std::string column = task_.metric == Metric::count
                                 ? fields.choose(task_.answer_column, {"answers", "answer", "count"})
                                 : fields.choose(task_.answer_column, {"answers", "answer"});
  item.answers = fields.texts(column);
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
  item.masks = read_pictures(fields, fields.choose(std::nullopt, {"masks", "mask"}));
  if (!targets.empty() && item.masks.size() != targets.size() && item.masks.size() != 1) {
    fail("{}: has {} and {}; give `masks` a PNG for each point, or one for all", item.place,
         counted(std::ssize(targets), "point"), counted(std::ssize(item.masks), "mask"));
  }
  if (item.request.images.empty()) fail("{}: has no picture to point in", item.place);
  item.targets = targets;
}

}  // namespace shoal::eval
