#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "apps/eval/data/answer_reader.h"
#include "apps/eval/data/fields.h"
#include "apps/eval/data/other_columns.h"
#include "apps/eval/data/wording.h"
#include "apps/eval/task.h"
#include "apps/records/record_file.h"
#include "models/interface/policy.h"

namespace shoal::eval {

// As in VLMEvalKit, a cell up to this long cannot be an image.
inline constexpr size_t kMaxReferenceLength = 64;

// The items of a task, read from its file when they are needed.
class Dataset {
 public:
  // By column and value, the items that have it.
  using Groups = std::map<std::string, std::map<std::string, std::vector<int32_t>>>;

  // Reads the whole file, and throws for the first record that is wrong.
  Dataset(const Task& task, GenerationOptions defaults, const Policy* policy = nullptr);

  // Within the limit.
  int64_t size() const { return std::min(records_.size(), task_.limit.value_or(records_.size())); }
  // `none` if there are no answers to score by.
  Metric metric() const { return metric_; }
  const Groups& groups() const { return groups_; }
  // Empty unless some items are copies of a question with its choices rotated. Then, for each item of the
  // whole file, the first that asks the same.
  const std::vector<int32_t>& originals() const { return originals_; }
  // The fewest and the most that an item has.
  std::pair<int64_t, int64_t> sample_counts() const { return sample_counts_; }
  // Whether the ids are a benchmark's question numbers, which its server wants as numbers even if the file
  // has text.
  bool has_question_numbers() const { return has_question_numbers_; }
  std::string digest() const { return records_.digest(); }

  // Safe to call from several threads.
  Item item(int64_t index) const { return read_item(fields_of(index), index); }

 private:
  Fields fields_of(int64_t index) const { return {records_.read(index), records_.is_table()}; }
  std::string id_column(const Fields& fields) const;
  std::string image_column(const Fields& fields) const;
  void find_shared_images();
  void validate();
  void require_distinct(std::vector<std::pair<uint64_t, int64_t>> ids) const;
  void add_to_groups(const Fields& fields, const Item& item, int64_t index);
  void settle_metric(bool has_answers);

  Item read_item(const Fields& fields, int64_t index) const;
  void read_question(const Fields& fields, const GenerationOptions& defaults, Item& item) const;
  void read_robot_step(const Fields& fields, const GenerationOptions& defaults, Item& item) const;
  std::vector<std::string> read_images(const Fields& fields, const std::string& column) const;
  std::vector<std::string> in_image_folder(std::vector<std::string> sources) const;
  std::vector<std::string> read_all_images(const Fields& fields) const;
  void read_choices_and_answers(const Fields& fields, Item& item) const;
  void read_groups(const Fields& fields, Item& item) const;
  void read_targets(const Fields& fields, Item& item) const;

  Task task_;
  GenerationOptions defaults_;
  const Policy* policy_;  // if the model is one
  Metric metric_;
  Wording wording_;
  AnswerReader answer_reader_;
  RecordFile records_;
  OtherColumns other_columns_;
  Path image_folder_;
  std::unordered_map<std::string, int64_t> rows_with_images_;  // by their index, as JSON
  Groups groups_;
  std::vector<int32_t> originals_;
  std::pair<int64_t, int64_t> sample_counts_ = {std::numeric_limits<int64_t>::max(), 1};
  bool has_question_numbers_ = true;
};

}  // namespace shoal::eval
