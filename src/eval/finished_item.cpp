#include "eval/finished_item.h"

#include <nlohmann/json.hpp>

#include <limits>

#include "engine/request_json.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

// JSON has only null for what is not finite.
double number_of(const OrderedJson& value) {
  return value.is_null() ? std::numeric_limits<double>::quiet_NaN() : value.get<double>();
}

}  // namespace

std::string prediction_line(const Item& item, const Result& reply, Metric metric, const Judgement& judgement,
                            const std::vector<double>& log_likelihoods) {
  OrderedJson line = result_to_json(item.id, reply);
  if (!log_likelihoods.empty()) line["log_likelihoods"] = log_likelihoods;
  if (judgement.prediction) line["prediction"] = *judgement.prediction;
  if (metric == Metric::none) return to_text(line);
  if (!item.answers.empty()) line["answers"] = item.answers;
  line["score"] = figure_of(metric, judgement.score);
  if (metric == Metric::pointing) {
    line["precision"] = figure_of(metric, judgement.score, 1);
    line["recall"] = figure_of(metric, judgement.score, 2);
  }
  return to_text(line);
}

std::string FinishedItem::to_json() const {
  std::vector<double> short_logprobs(logprobs.size());
  std::ranges::transform(logprobs, short_logprobs.begin(), shortest);
  std::string data = to_text({{"values", score.values},
                              {"weight", score.weight},
                              {"logprobs", short_logprobs},
                              {"first_token_seconds", shortest(static_cast<float>(first_token_seconds))},
                              {"seconds", shortest(static_cast<float>(seconds))},
                              {"layout", layout}});
  return data.insert(1, R"("line":)" + line + ",");
}

FinishedItem FinishedItem::from_json(std::string_view data) {
  const OrderedJson record = OrderedJson::parse(data);
  const OrderedJson& line = record.at("line");
  FinishedItem item = {
      .line = to_text(line),
      .score = {.weight = record.at("weight")},
      .first_token_seconds = record.at("first_token_seconds"),
      .seconds = record.at("seconds"),
      .layout = record.at("layout"),
      .id = to_text(line.at("id")),
      .error = line.value("error", ""),
      .text = line.value("text", line.value("planner_text", "")),
      .finish_reason = line.value("finish_reason", ""),
      .token_ids = line.value("token_ids", std::vector<int32_t>()),
      .prompt_tokens = line.value("usage", OrderedJson::object()).value("prompt_tokens", int64_t{0})};
  item.answer = line.value("prediction", std::string(trimmed(item.text)));
  for (size_t i = 0; i < item.score.values.size(); ++i) {
    item.score.values[i] = number_of(record.at("values").at(i));
  }
  for (const OrderedJson& logprob : record.at("logprobs")) {
    item.logprobs.push_back(static_cast<float>(number_of(logprob)));
  }
  for (const OrderedJson& point : line.value("points", OrderedJson::array())) {
    item.points.push_back({point[0], point[1]});
  }
  return item;
}

std::string FinishedItem::plain_id() const {
  return id.starts_with('"') ? OrderedJson::parse(id).get<std::string>() : id;
}

}  // namespace shoal::eval
