// Turns one record of a data file into an item.

#include <nlohmann/json.hpp>

#include <algorithm>

#include "apps/eval/data/choices.h"
#include "apps/eval/data/dataset.h"
#include "apps/eval/data/diagram_labels.h"
#include "apps/eval/scoring/answers.h"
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
  const std::string id = id_column(fields);
  Item item = {.id = fields.record().has(id) ? fields.id(id) : std::to_string(index),
               .place = fields.place(),
               .metric = task_.metric.value_or(Metric::none)};

  // Each item draws its own random numbers, wherever it stands and whenever it runs.
  GenerationOptions defaults = defaults_;
  defaults.seed = seed_within_run(defaults_.seed.value_or(0), item.id);
  if (policy_ != nullptr) {
    read_robot_step(fields, defaults, item);
  } else {
    read_question(fields, defaults, item);
  }
  read_groups(fields, item);
  other_columns_.carry_data(fields, image_folder_, item);
  return item;
}

void Dataset::read_robot_step(const Fields& fields, const GenerationOptions& defaults, Item& item) const {
  item.actions = fields.numbers(fields.choose(task_.answer_column, {"answer", "actions", "answers"}));
  Json keys = other_columns_.take_settings(fields);
  if (const std::optional<std::string> instruction = wording_.prompt(fields, item)) {
    keys["instruction"] = *instruction;
  }
  item.request = read_observation(JsonObject::of(std::move(keys), item.place),
                                  {.options = defaults, .observation = task_.observation}, image_folder_);
  item.request.images = in_image_folder(read_images(fields, image_column(fields)));
  blaming(item.place, [&] { policy_->validate(item.request); });
}

void Dataset::read_question(const Fields& fields, const GenerationOptions& defaults, Item& item) const {
  const std::vector<std::string> images = read_all_images(fields);
  read_choices_and_answers(fields, item);
  item.description = wording_.description(fields, item).value_or("");
  if (task_.prompt_column) fields.choose(task_.prompt_column, {});

  Json keys = other_columns_.take_settings(fields);
  for (const auto& entry : keys.items()) item.setting_keys.push_back(entry.key());
  if (!has_messages_or_ids(keys) || fields.record().has("prompt")) {
    const std::optional<std::string> prompt = wording_.prompt(fields, item);
    if (!prompt) {
      fail("{}: has no prompt, question, messages or input_ids; name its column with --prompt-column",
           item.place);
    }
    keys["prompt"] = *prompt;
  }
  keys["images"] = images;
  const JsonObject line = respelled(fields.record().with(std::move(keys)));
  Request& request = item.request = read_request(line, defaults, image_folder_);
  item.sample_count = read_sample_count(line, task_.num_samples);
  GenerationOptions& options = request.options;
  prefer_greedy(options);
  blaming(item.place, [&] { shoal::validate(request); });
  if (task_.num_samples > 1 && item.sample_count > 1 &&
      (options.temperature == 0 || options.do_sample == false)) {
    fail("--num-samples {} would repeat one greedy output; give a --temperature above 0", task_.num_samples);
  }
  if (item.targets && request.images.empty()) fail("{}: has no image to point in", item.place);
  if (task_.scores_text()) {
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

// MMMU has a column for each image.
std::vector<std::string> Dataset::read_all_images(const Fields& fields) const {
  std::vector<std::string> sources = read_images(fields, image_column(fields));
  if (sources.empty() && !task_.image_column) {
    for (int number = 1; !fields.find(fmt::format("image_{}", number)).empty(); ++number) {
      const std::string column = fields.take(fields.find(fmt::format("image_{}", number)));
      std::ranges::move(read_images(fields, column), std::back_inserter(sources));
    }
  }
  if (task_.first_images) sources.resize(std::min<size_t>(sources.size(), *task_.first_images));
  return sources;
}

void Dataset::read_choices_and_answers(const Fields& fields, Item& item) const {
  Choices choices;
  if (!task_.doc_to_choice &&
      (takes_choices(item.metric) || task_.doc_to_metric || wording_.has_prompt_template())) {
    choices = read_choices(fields, task_.choices_column);
  }
  item.choices = wording_.choices(fields, item).value_or(std::move(choices.texts));
  if (item.metric != Metric::none) item.metric = wording_.metric(fields, item).value_or(item.metric);
  if (const size_t count = item.choices.size();
      count > kMaxChoices || (count == 1 && takes_choices(item.metric))) {
    fail("{}: has {}, but must have from 2 to {}", item.place, counted(std::ssize(item.choices), "choice"),
         kMaxChoices);
  }
  if (item.metric == Metric::pointing) {
    read_targets(fields, item);
  } else {
    answer_reader_.read(fields, wording_.target(fields, item), choices.labels, item);
  }
  const auto is_letter = [](const std::string& answer) { return answer.size() == 1; };
  if (task_.label_template && item.metric == Metric::multiple_choice &&
      std::ranges::all_of(item.answers, is_letter)) {
    word_as_diagram(fields, item);
  }
}

void Dataset::read_groups(const Fields& fields, Item& item) const {
  for (const std::string& column : task_.group_by) {
    for (const std::string& value : fields.texts(fields.find(column))) {
      item.groups.emplace_back(column, trimmed(value));
    }
  }
  if (task_.num_fewshot == 0 || !task_.fewshot_by) return;
  if (fields.find(*task_.fewshot_by).empty()) fields.reject_missing(*task_.fewshot_by);
  item.fewshot_key = trimmed(fields.text(fields.find(*task_.fewshot_by)));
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
