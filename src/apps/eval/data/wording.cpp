#include "apps/eval/data/wording.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "apps/eval/scoring/answers.h"
#include "apps/records/python_literal.h"
#include "base/error.h"
#include "text/regex.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

template <typename Template>
std::optional<Template> template_of(const std::optional<std::string>& source, std::string_view flag) {
  return source ? std::optional(Template(*source, flag)) : std::nullopt;
}

// The words in a Jinja template's tags, among which are the columns that it uses.
void add_names(const std::string& jinja, std::vector<std::string>& names) {
  static const Regex tag(R"((?s)\{[{%](.*?)[}%]\})");
  static const Regex word(R"('[^']*'|"[^"]*"|(\w+))");
  for (const std::string_view code : tag.captures(jinja)) {
    for (const std::string_view name : word.captures(code)) {
      if (!name.empty()) names.emplace_back(name);
    }
  }
}

}  // namespace

Wording::Wording(const Task& task, bool is_for_policy)
    : chosen_column_(task.prompt_column),
      by_likelihood_(task.by_likelihood),
      takes_choices_(takes_choices(task.metric.value_or(Metric::none))),
      is_for_policy_(is_for_policy),
      prompt_(template_of<PromptTemplate>(task.prompt_template, "--prompt-template")),
      labelled_prompt_(template_of<PromptTemplate>(task.label_template, "--label-template")),
      choice_line_(task.choice_template.value_or("{letter}. {text}"), "--choice-template"),
      text_(template_of<TaskTemplate>(task.doc_to_text, "--doc-to-text")),
      choices_(template_of<TaskTemplate>(task.doc_to_choice, "--doc-to-choice")),
      target_(template_of<TaskTemplate>(task.doc_to_target, "--doc-to-target")),
      metric_(template_of<TaskTemplate>(task.doc_to_metric, "--doc-to-metric")),
      description_(template_of<TaskTemplate>(task.description, "--description")) {
  if (prompt_) columns_ = prompt_->names();
  for (const auto& jinja :
       {task.doc_to_text, task.doc_to_choice, task.doc_to_target, task.doc_to_metric, task.description}) {
    add_names(jinja.value_or(""), columns_);
  }
}

std::string Wording::prompt_column(const Fields& fields) const {
  return is_for_policy_ ? fields.choose(chosen_column_, {"instruction", "prompt"})
                        : fields.choose(chosen_column_, {"prompt", "question", "query", "text"});
}

std::vector<std::string> Wording::choice_lines(const Item& item) const {
  std::vector<std::string> lines = item.choices;
  for (size_t i = 0; item.shows_letters && i < lines.size(); ++i) {
    lines[i] = choice_line_.fill([&](const std::string& name) {
      if (name != "letter" && name != "text") {
        fail("--choice-template knows {{letter}} and {{text}}, not {{{}}}", name);
      }
      return name == "text" ? std::string(trimmed(item.choices[i])) : letter_of(i);
    });
  }
  return lines;
}

std::string Wording::fill(const PromptTemplate& wording, const Fields& fields, const Item& item) const {
  const std::string column = prompt_column(fields);
  return wording.fill([&](const std::string& name) {
    if (name == "choices" && !item.choices.empty()) {
      return fmt::to_string(fmt::join(choice_lines(item), "\n"));
    }
    // An open question among those with choices.
    if (name == "choices" && takes_choices_ && (!item.is_choice() || !fields.find("A").empty())) {
      return std::string();
    }
    const bool means_prompt = name == "prompt" || name == "question";
    const std::string found =
        means_prompt && (chosen_column_ || fields.find(name).empty()) ? column : fields.find(name);
    if (found.empty()) blaming("--prompt-template", [&] { fields.reject_missing(name); });
    return fields.text(found);
  });
}

std::optional<std::string> Wording::render(const std::optional<TaskTemplate>& jinja, const Fields& fields,
                                           const Item& item) const {
  if (!jinja) return std::nullopt;
  const std::string question = prompt_column(fields);
  // Only the columns that are used, since an image's cell can take megabytes.
  OrderedJson variables = {{"choice_lines", choice_lines(item)}};
  for (const std::string& name : columns_) {
    const std::string column =
        name == "question" && (chosen_column_ || fields.find(name).empty()) ? question : fields.find(name);
    if (column.empty() || variables.contains(name)) continue;
    const bool holds_choices = name == "choices" || name == "options" || name == "endings";
    const bool may_be_literal = holds_choices || (fields.is_from_table() && column != question);
    const Json value = may_be_literal ? fields.structure(column) : fields.record().json().at(column);
    variables[name] = value.is_null() ? Json("") : value;
  }
  try {
    return jinja->render(variables);
  } catch (const InputError& error) {
    fail("{}: {}; the item's columns are: {}", fields.place(), error.what(),
         fmt::join(fields.record().keys(), ", "));
  }
}

std::optional<std::string> Wording::prompt(const Fields& fields, const Item& item) const {
  if (const std::optional<PromptTemplate>& wording = item.shows_letters ? prompt_ : labelled_prompt_) {
    return fill(*wording, fields, item);
  }
  if (text_) return render(text_, fields, item);
  const std::string column = prompt_column(fields);
  if (!fields.record().has(column)) return std::nullopt;
  std::string question = fields.text(column);
  const auto is_shown = [&](const std::string& choice) { return question.find(choice) != std::string::npos; };
  if (item.choices.empty() || by_likelihood_ ||
      (column == "prompt" && std::ranges::all_of(item.choices, is_shown))) {
    return question;
  }
  const std::string hint = fields.text(fields.take(fields.find("hint")));
  return fmt::format("{}{}\n{}\nAnswer with the letter of the right option.", hint.empty() ? "" : hint + "\n",
                     question, fmt::join(choice_lines(item), "\n"));
}

std::optional<std::vector<std::string>> Wording::choices(const Fields& fields, const Item& item) const {
  const std::optional<std::string> text = render(choices_, fields, item);
  if (!text) return std::nullopt;
  const Json list = parse_python_list(*text);
  if (list.is_null()) {
    fail("{}: --doc-to-choice must give a list, as {{{{ endings }}}} does, but gave {}", fields.place(),
         as_json_string(*text));
  }
  return fields.texts_in(list, "--doc-to-choice");
}

std::optional<Metric> Wording::metric(const Fields& fields, const Item& item) const {
  const std::string name(trimmed(render(metric_, fields, item).value_or("")));
  if (name.empty()) return std::nullopt;
  return blaming(fields.place() + ": --doc-to-metric", [&] {
    const Metric named = metric_named(name);
    if (!grades_text(named)) fail("{} does not score text from 0 to 1", name);
    return named;
  });
}

}  // namespace shoal::eval
