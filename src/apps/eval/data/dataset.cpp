// Checks a data file as a whole. dataset_item.cpp reads its records.

#include "apps/eval/data/dataset.h"

#include <algorithm>

#include "base/digest.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "image/image.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

std::set<std::string> expected_columns(const Task& task) {
  std::set<std::string> names = {"answer",     "answers", "choices",  "id",          "image",
                                 "image_path", "images",  "index",    "instruction", "options",
                                 "prompt",     "query",   "question", "question_id", "text"};
  for (const auto& chosen :
       {task.id_column, task.prompt_column, task.image_column, task.answer_column, task.choices_column}) {
    if (chosen) names.insert(lower_case(*chosen));
  }
  return names;
}

bool is_whole_number(std::string id) {
  std::erase(id, '"');
  return std::to_string(parse_integer(id).value_or(0)) == id;
}

// MMBench repeats a question with its choices rotated, under its index plus multiples of a million.
// VLMEvalKit's other circular sets name the original in g_index. This is equal for the copies of one
// question.
std::string question_of(const Fields& fields, const Item& item) {
  constexpr int64_t kCopyStep = 1'000'000;
  const std::string original = fields.find("g_index");
  const std::optional<int64_t> number =
      parse_integer(fields.record().has(original) ? fields.id(original) : item.id);
  if (!number || !item.is_choice() || item.choices.empty() || item.answers.empty()) return item.id;
  return fmt::format("{} {}", *number % kCopyStep,
                     trimmed(item.choices.at(item.answers.front().front() - 'A')));
}

// Items whose image files are absent fail, and can be retried. If that is all of them, the folder is wrong.
class MissingFiles {
 public:
  void look_for(const Item& item) {
    for (const std::vector<std::string>* sources : {&item.request.images, &item.masks}) {
      for (const std::string& source : *sources) {
        if (is_url(source) || path_exists(file_of(source))) continue;
        if (items_++ == 0) first_ = fmt::format("{}: there is no file {}", item.place, source);
        return;
      }
    }
  }

  void report(int64_t item_count) const {
    if (items_ == item_count) {
      fail("{}, and every item lacks an image; paths start from the data's folder, or from --image-folder",
           first_);
    }
    if (items_ > 0) log_warning("{}; {} will fail for a missing image", first_, counted(items_, "item"));
  }

 private:
  int64_t items_ = 0;
  std::string first_;
};

}  // namespace

Dataset::Dataset(const Task& task, GenerationOptions defaults, const Policy* policy)
    : task_(task),
      defaults_(std::move(defaults)),
      policy_(policy),
      metric_(task.metric.value_or(Metric::none)),
      wording_(task, policy != nullptr),
      answer_reader_(task, wording_.columns()),
      records_(task.data, expected_columns(task)),
      other_columns_(task, wording_.columns(), records_.is_table(), policy != nullptr),
      image_folder_(task.image_folder.value_or(Path(task.data).parent_path())) {
  if (records_.is_table()) find_shared_images();
  validate();
}

std::string Dataset::id_column(const Fields& fields) const {
  return fields.choose(task_.id_column, {"id", "index", "question_id", "questionId"});
}

std::string Dataset::image_column(const Fields& fields) const {
  return fields.choose(task_.image_column, spellings_of("images"));
}

void Dataset::find_shared_images() {
  for (int64_t index = 0; index < records_.size(); ++index) {
    const Fields fields = fields_of(index);
    const std::string key =
        fields.find("index").empty() ? fields.choose(task_.id_column, {"id"}) : fields.find("index");
    if (fields.text(image_column(fields)).size() > kMaxReferenceLength && fields.record().has(key)) {
      rows_with_images_.emplace(fields.id(key), index);
    }
  }
}

void Dataset::validate() {
  std::vector<std::pair<uint64_t, int64_t>> ids;  // the digest of each, and its item
  ids.reserve(records_.size());
  std::unordered_map<uint64_t, int32_t> index_by_question;
  MissingFiles missing;
  bool has_answers = false;
  bool has_choices = false;
  for (int64_t index = 0; index < records_.size(); ++index) {
    const Fields fields = fields_of(index);
    const Item item = read_item(fields, index);
    ids.emplace_back(short_digest_of(item.id), index);
    if (index == 0) has_answers = item.has_answer();
    if (item.has_answer() != has_answers && metric_ != Metric::perplexity && task_.metric != Metric::none) {
      const std::string first = fields_of(0).place();
      fail("{}: has no answer, but {} has; give all items one, or none", has_answers ? item.place : first,
           has_answers ? first : item.place);
    }
    if (metric_ == Metric::multiple_choice && !task_.is_of_examples) {
      originals_.push_back(
          index_by_question.emplace(short_digest_of(question_of(fields, item)), index).first->second);
    }
    has_choices = has_choices || item.is_choice();
    has_question_numbers_ = has_question_numbers_ && lower_case(id_column(fields)).starts_with("question") &&
                            is_whole_number(item.id);
    if (index >= size()) continue;
    sample_counts_ = {std::min(sample_counts_.first, item.sample_count),
                      std::max(sample_counts_.second, item.sample_count)};
    missing.look_for(item);
    add_to_groups(fields, item, index);
  }
  require_distinct(std::move(ids));
  for (const std::string& column : task_.group_by) {
    if (!groups_.contains(column)) fields_of(0).reject_missing(column);
  }
  if (task_.metric == Metric::multiple_choice && !task_.doc_to_metric && !task_.is_of_examples &&
      !has_choices) {
    fail(
        "{}: no item has choices, options, columns A, B and so on, or a letter as its answer; see "
        "--choices-column",
        records_.name());
  }
  if (index_by_question.size() == originals_.size()) originals_ = std::vector<int32_t>();
  missing.report(size());
  settle_metric(has_answers);
}

void Dataset::require_distinct(std::vector<std::pair<uint64_t, int64_t>> ids) const {
  std::ranges::sort(ids);
  if (const auto twin = std::ranges::adjacent_find(ids, {}, &std::pair<uint64_t, int64_t>::first);
      twin != ids.end()) {
    const Item second = item(twin[1].second);
    fail("{}: the id {} is also that of {}; ids must differ, or --id-column must name another column",
         second.place, second.id, fields_of(twin->second).place());
  }
}

void Dataset::add_to_groups(const Fields& fields, const Item& item, int64_t index) {
  for (const std::string& column : task_.group_by) {
    if (!fields.find(column).empty()) groups_.try_emplace(column);
  }
  for (const auto& [column, value] : item.groups) {
    std::vector<int32_t>& members = groups_[column][value];
    if (members.empty() || members.back() != index) members.push_back(static_cast<int32_t>(index));
  }
}

void Dataset::settle_metric(bool has_answers) {
  if (has_answers && !task_.metric) {
    fail("{}: has answers; give --metric to score them, or --metric none", records_.name());
  }
  if (!has_answers && metric_ != Metric::none && metric_ != Metric::perplexity) {
    log_warning("{}: has no {}, so predictions are only exported", records_.name(),
                metric_ == Metric::pointing ? "`points`" : "`answer` or `answers` (see --answer-column)");
    metric_ = Metric::none;
  }
  if (metric_ == Metric::vqa_accuracy && !task_.is_of_examples && item(0).answers.size() < 4) {
    log_warning(
        "{}: vqa_accuracy is made for ten answers an item; with under four, no completion can score 1",
        records_.name());
  }
}

}  // namespace shoal::eval
