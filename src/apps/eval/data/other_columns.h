#pragma once

#include "apps/eval/data/fields.h"
#include "apps/eval/task.h"
#include "engine/request_keys.h"

namespace shoal::eval {

// Sorts the columns that are no id, prompt, image, choice or answer into the request's settings and the
// user's own data.
class OtherColumns {
 public:
  // `template_names` are the columns that the prompt is filled from.
  OtherColumns(const Task& task, const std::vector<std::string>& template_names, bool is_table,
               bool is_for_policy);

  // The settings, as the object of a request. Throws for a column that could be either.
  Json take_settings(const Fields& fields) const;
  // Copies the rest to the item, whose request and answers are read. Throws for what looks like a mistake.
  void carry_data(const Fields& fields, const Path& image_folder, Item& item) const;

 private:
  bool is_declared_data(const std::string& column) const;
  bool is_ambiguous(const Fields& fields, const std::string& column, const std::string& key) const;

  std::vector<std::string> data_columns_;
  std::vector<std::string> setting_columns_;
  KeyList keys_;
  bool has_template_;
  bool wants_answers_;
  bool is_table_;
  bool is_for_policy_;
};

}  // namespace shoal::eval
