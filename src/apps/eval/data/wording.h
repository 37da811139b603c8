#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/eval/data/fields.h"
#include "apps/eval/task.h"
#include "text/prompt_template.h"
#include "text/task_template.h"

namespace shoal::eval {

// A task's templates, which make an item's texts of its record. They see the item's choices as they are at
// the time. Each result is absent where the task has no such template.
class Wording {
 public:
  Wording(const Task& task, bool is_for_policy);

  // Those that the templates use.
  const std::vector<std::string>& columns() const { return columns_; }
  bool has_prompt_template() const { return prompt_ || text_; }

  // Without a template the record's own, if it has one.
  std::optional<std::string> prompt(const Fields& fields, const Item& item) const;
  std::optional<std::string> description(const Fields& fields, const Item& item) const {
    return render(description_, fields, item);
  }
  std::optional<std::string> target(const Fields& fields, const Item& item) const {
    return render(target_, fields, item);
  }
  std::optional<std::vector<std::string>> choices(const Fields& fields, const Item& item) const;
  std::optional<Metric> metric(const Fields& fields, const Item& item) const;

 private:
  std::string prompt_column(const Fields& fields) const;
  std::vector<std::string> choice_lines(const Item& item) const;
  std::string fill(const PromptTemplate& wording, const Fields& fields, const Item& item) const;
  std::optional<std::string> render(const std::optional<TaskTemplate>& jinja, const Fields& fields,
                                    const Item& item) const;

  std::optional<std::string> chosen_column_;
  bool by_likelihood_;
  bool takes_choices_;
  bool is_for_policy_;
  std::optional<PromptTemplate> prompt_;
  std::optional<PromptTemplate> labelled_prompt_;
  PromptTemplate choice_line_;
  std::optional<TaskTemplate> text_;
  std::optional<TaskTemplate> choices_;
  std::optional<TaskTemplate> target_;
  std::optional<TaskTemplate> metric_;
  std::optional<TaskTemplate> description_;
  std::vector<std::string> columns_;
};

}  // namespace shoal::eval
