#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "eval/fields.h"
#include "eval/task.h"
#include "records/record_file.h"
#include "text/prompt_template.h"

namespace shoal::eval {

// As in VLMEvalKit, a cell up to this long cannot be a picture.
inline constexpr size_t kMaxReferenceLength = 64;

// The items of a task, read from its file when they are needed.
class Dataset {
 public:
  // By column and value, the items that have it.
  using Groups = std::map<std::string, std::map<std::string, std::vector<int32_t>>>;

  // Reads the whole file, and throws for the first record that is wrong.
  Dataset(const Task& task, GenerationOptions defaults, bool is_for_policy = false);

  // Within the limit.
  int64_t size() const { return std::min(records_.size(), task_.limit.value_or(records_.size())); }
  // `none` if there are no answers to score by.
  Metric metric() const { return metric_; }
  const Groups& groups() const { return groups_; }

  // Safe to call from several threads.
  Item item(int64_t index) const { return read_item(fields_of(index), index); }

 private:
  Fields fields_of(int64_t index) const { return {records_.read(index), records_.is_table()}; }
  std::string image_column(const Fields& fields) const;
  void find_shared_pictures();
  void validate();
  void add_to_groups(const Fields& fields, int64_t index);
  void settle_metric(bool has_answers);

  Item read_item(const Fields& fields, int64_t index) const;
  void read_question(const Fields& fields, const GenerationOptions& defaults, Item& item) const;
  void read_observation(const Fields& fields, const GenerationOptions& defaults, Item& item) const;
  std::vector<std::string> read_pictures(const Fields& fields, const std::string& column) const;
  std::vector<std::string> read_choices(const Fields& fields) const;
  std::string list_choices(const std::vector<std::string>& choices) const;
  std::optional<std::string> read_prompt(const Fields& fields, const std::vector<std::string>& choices) const;
  void read_answers(const Fields& fields, Item& item) const;
  void read_targets(const Fields& fields, Item& item) const;

  Task task_;
  GenerationOptions defaults_;
  bool is_for_policy_;
  Metric metric_;
  std::optional<PromptTemplate> prompt_template_;
  PromptTemplate choice_template_;
  RecordFile records_;
  Path picture_folder_;
  std::unordered_map<std::string, int64_t> rows_with_pictures_;  // by their index, as JSON
  Groups groups_;
};

}  // namespace shoal::eval
