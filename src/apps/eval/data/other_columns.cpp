#include "apps/eval/data/other_columns.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "engine/result_json.h"
#include "models/interface/policy.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

std::string key_of(const std::string& column) {
  std::string key = lower_case(column);
  std::ranges::replace(key, ' ', '_');
  return key;
}

bool lists(const std::vector<std::string>& columns, const std::string& column) {
  return std::ranges::any_of(columns, [&](const std::string& it) { return names_match(it, column); });
}

}  // namespace

OtherColumns::OtherColumns(const Task& task, const std::vector<std::string>& template_names, bool is_table,
                           bool is_for_policy)
    : data_columns_{"mask", "masks", "metadata"},
      setting_columns_(task.setting_columns),
      keys_(is_for_policy ? observation_keys() : line_keys()),
      has_template_(task.prompt_template || task.doc_to_text),
      wants_answers_(task.metric.value_or(Metric::none) != Metric::none),
      is_table_(is_table),
      is_for_policy_(is_for_policy) {
  for (const std::vector<std::string>* columns : {&task.data_columns, &template_names}) {
    data_columns_.insert(data_columns_.end(), columns->begin(), columns->end());
  }
  // Items may well be grouped by a setting, so those columns are not settled by that.
  for (const std::string& column : task.group_by) {
    if (std::ranges::count(keys_, key_of(column)) == 0) data_columns_.push_back(column);
  }
}

bool OtherColumns::is_declared_data(const std::string& column) const {
  return lists(data_columns_, column) && !lists(setting_columns_, column);
}

bool OtherColumns::is_ambiguous(const Fields& fields, const std::string& column,
                                const std::string& key) const {
  constexpr auto kOrdinaryWords =
      std::to_array<std::string_view>({"n", "raw", "seed", "stop", "system", "temperature"});
  constexpr double kHottestSampling = 2;
  if (is_for_policy_ || lists(setting_columns_, column)) return false;
  if (is_table_) return std::ranges::count(kOrdinaryWords, key) > 0;
  const Json& value = fields.record().json().at(column);
  return key == "temperature" && value.is_number() && value > kHottestSampling;
}

Json OtherColumns::take_settings(const Fields& fields) const {
  Json settings = Json::object();
  for (const std::string& column : fields.untaken()) {
    const std::string key = key_of(column);
    const bool has_role = key == "id" || key == "prompt" || key == "instruction" ||
                          std::ranges::count(spellings_of("images"), key) > 0;
    const bool is_replaced =
        has_template_ && (key == "messages" || std::ranges::count(spellings_of("input_ids"), key) > 0);
    if (std::ranges::count(keys_, key) == 0 || has_role || is_replaced || is_declared_data(column)) continue;
    if (is_ambiguous(fields, column, key)) {
      fields.record().reject(
          column, fmt::format("could be your data or a setting of the request; give --data-column {0} "
                              "or --setting-column {0}",
                              column));
    }
    settings[key] = fields.setting(fields.take(column), key);
  }
  return settings;
}

void OtherColumns::carry_data(const Fields& fields, const Path& image_folder, Item& item) const {
  constexpr auto kAnswerKeys = std::to_array<std::string_view>({"answer", "answers"});
  Label label;
  for (const std::string& column : fields.untaken()) {
    label.add_data(fields.record(), column);
    const std::string key = key_of(column);
    // VLMEvalKit keeps an image's name beside its bytes.
    if (is_declared_data(column) || (key == "image_path" && !item.request.images.empty())) continue;
    const std::string image_advice = "give --image-column " + column;
    const std::string data_advice = fmt::format("give --data-column {} if it is your own data", column);
    const DataCheck check = {std::ranges::count(keys_, key) > 0 ? KeyList() : keys_, item.request.images,
                             image_folder, image_advice, data_advice};
    check.require_plain_data(fields.record(), column, fields.value(column));
    if (wants_answers_ && !item.has_answer() && !near_miss_of(key, kAnswerKeys).empty()) {
      fields.record().reject(
          column, fmt::format("looks like the answer; give --answer-column {}, or {}", column, data_advice));
    }
  }
  item.data = std::move(label.data);
}

}  // namespace shoal::eval
