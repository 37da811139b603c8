#include "apps/eval/finished_item.h"

#include <nlohmann/json.hpp>

#include <limits>

#include "base/error.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

// The line is cut out as text, which keeps its order of keys.
constexpr std::string_view kLineStart = R"({"line":)";
constexpr std::string_view kAfterLine = R"(,"values":)";

// JSON has only null for what is not finite.
double number_of(const Json& value) {
  return value.is_null() ? std::numeric_limits<double>::quiet_NaN() : value.get<double>();
}

}  // namespace

std::string prediction_line(OrderedJson line, const Item& item, Metric metric, const Judgement& judgement) {
  const Label label = {item.id, item.data};
  if (judgement.prediction) line["prediction"] = *judgement.prediction;
  if (metric == Metric::none) return write_result(label, line);
  if (!item.answers.empty()) line["answers"] = item.answers;
  line["score"] = figure_of(metric, judgement.score);
  if (metric == Metric::pointing) {
    line["precision"] = figure_of(metric, judgement.score, 1);
    line["recall"] = figure_of(metric, judgement.score, 2);
  }
  return write_result(label, line);
}

std::string FinishedItem::to_json() const {
  std::vector<double> short_logprobs(logprobs.size());
  std::ranges::transform(logprobs, short_logprobs.begin(), shortest);
  OrderedJson data = {{"values", score.values},
                      {"weight", score.weight},
                      {"logprobs", short_logprobs},
                      {"first_token_seconds", shortest(static_cast<float>(first_token_seconds))},
                      {"seconds", shortest(static_cast<float>(seconds))},
                      {"layout", layout},
                      {"data_bytes", data_bytes}};
  if (!fallbacks.empty()) data["fallbacks"] = fallbacks;
  return fmt::format("{}{},{}", kLineStart, line, to_text(data).substr(1));
}

FinishedItem FinishedItem::from_json(std::string_view data) {
  const size_t line_end = data.rfind(kAfterLine);
  const std::string_view whole_line = data.substr(kLineStart.size(), line_end - kLineStart.size());
  const Json record = Json::parse("{" + std::string(data.substr(line_end + 1)));
  const size_t data_bytes = record.value("data_bytes", size_t{0});
  const Json line = Json::parse(std::string(whole_line.substr(0, whole_line.size() - data_bytes - 1)) + "}");
  FinishedItem item = {
      .line = std::string(whole_line),
      .score = {.weight = record.at("weight")},
      .first_token_seconds = record.at("first_token_seconds"),
      .seconds = record.at("seconds"),
      .layout = record.at("layout"),
      .fallbacks = record.value("fallbacks", std::vector<std::string>()),
      .data_bytes = data_bytes,
      .id = line.at("id").dump(),
      .error = line.value("error", ""),
      .text = line.value("text", line.value("planner_text", "")),
      .finish_reason = line.value("finish_reason", ""),
      .token_ids = line.value("token_ids", std::vector<int32_t>()),
      .prompt_tokens = line.value("usage", Json::object()).value("prompt_tokens", int64_t{0})};
  item.answer = line.value("prediction", std::string(trimmed(item.text)));
  for (size_t i = 0; i < item.score.values.size(); ++i) {
    item.score.values[i] = number_of(record.at("values").at(i));
  }
  for (const Json& logprob : record.at("logprobs")) {
    item.logprobs.push_back(static_cast<float>(number_of(logprob)));
  }
  for (const Json& point : line.value("points", Json::array())) {
    item.points.push_back({point[0], point[1]});
  }
  return item;
}

std::string FinishedItem::plain_id() const {
  return id.starts_with('"') ? OrderedJson::parse(id).get<std::string>() : id;
}

}  // namespace shoal::eval
