#include "apps/eval/data/choices.h"

#include <nlohmann/json.hpp>

namespace shoal::eval {
namespace {

Choices choices_in(const Fields& fields, const std::string& column) {
  const Json value = fields.structure(column);
  Json texts = value;
  Json labels = value.contains("label") ? value.at("label") : Json::array();
  if (value.is_object() && value.contains("A")) {
    texts = Json::array();
    for (const auto& entry : value.items()) {
      if (entry.value().is_null()) continue;
      labels.push_back(entry.key());
      texts.push_back(entry.value());
    }
  } else if (value.is_array()) {
    for (const Json& choice : value) {
      if (choice.contains("label")) labels.push_back(choice.at("label"));
    }
  }
  Choices choices = {fields.texts_in(texts, column), fields.texts_in(labels, column)};
  if (!choices.labels.empty() && choices.labels.size() != choices.texts.size()) {
    fields.record().reject(column, "must have a label for each text");
  }
  return choices;
}

}  // namespace

Choices read_choices(const Fields& fields, const std::optional<std::string>& chosen_column) {
  const std::string column = fields.choose(chosen_column, {"choices", "options"});
  Choices choices = column.empty() ? Choices() : choices_in(fields, column);
  std::vector<std::string>& texts = choices.texts;
  if (!texts.empty() && texts != std::vector<std::string>{""}) return choices;
  texts.clear();
  for (char letter = 'A'; letter <= 'Z' && !fields.find({&letter, 1}).empty(); ++letter) {
    texts.push_back(fields.text(fields.take(fields.find({&letter, 1}))));
  }
  while (!texts.empty() && texts.back().empty()) texts.pop_back();
  return choices;
}

}  // namespace shoal::eval
