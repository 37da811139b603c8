#include "apps/eval/results/finished_item.h"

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

void add_reading(const Judgement& judgement, OrderedJson& object) {
  if (judgement.prediction) object["prediction"] = *judgement.prediction;
  if (judgement.is_unreadable) object["unreadable"] = true;
}

FinishedItem::Output output_in(const Json& object) {
  FinishedItem::Output output = {.text = object.value("text", object.value("planner_text", "")),
                                 .finish_reason = object.value("finish_reason", ""),
                                 .score = number_of(object.value("score", Json())),
                                 .is_unreadable = object.value("unreadable", false)};
  if (object.contains("prediction")) output.prediction = object.at("prediction");
  output.reasoning = object.value("reasoning", "");
  for (const Json& call : object.value("tool_calls", Json::array())) {
    const Json& function = call.at("function");
    output.text += fmt::format("\n{}({})", function.value("name", ""), function.value("arguments", ""));
  }
  output.is_empty = object.contains("text") && trimmed(output.text).empty() && output.reasoning.empty();
  return output;
}

void read_outputs(const Json& line, FinishedItem& item) {
  if (line.contains("error")) return;
  if (!line.contains("choices")) item.outputs = {output_in(line)};
  for (const Json& sample : line.value("choices", Json::array())) item.outputs.push_back(output_in(sample));
  if (!line.contains("majority_prediction")) return;
  item.majority = {.text = line.at("majority_prediction"),
                   .score = number_of(line.value("majority_score", Json()))};
}

}  // namespace

std::string prediction_line(OrderedJson line, const Item& item, const Task& task, Metric metric,
                            const Verdict& verdict) {
  const Label label = {item.id, item.data};
  const Score& score = verdict.whole.score;
  for (size_t i = 0; i < verdict.samples.size(); ++i) {
    add_reading(verdict.samples[i], line["choices"][i]);
    if (metric != Metric::none) line["choices"][i]["score"] = figure_of(metric, verdict.samples[i].score);
  }
  add_reading(verdict.whole, line);
  const Judgement majority = verdict.majority.value_or(Judgement());
  if (majority.prediction) line["majority_prediction"] = *majority.prediction;
  if (metric == Metric::none) return write_result(label, line);
  if (!item.answers.empty()) line["answers"] = item.answers;
  line["score"] = figure_of(metric, score);
  const std::vector<std::string> others = other_values_of(task);
  for (size_t i = 0; i < others.size(); ++i) line[others[i]] = figure_of(metric, score, i + 1);
  if (verdict.majority) line["majority_score"] = figure_of(metric, majority.score);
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
  if (!prompt.empty()) data["prompt"] = prompt;
  if (!hardware.empty()) data["hardware"] = hardware;
  if (!image_files.empty()) data["images"] = image_files;
  if (original) data["original"] = *original;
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
      .prompt = record.value("prompt", ""),
      .hardware = record.value("hardware", ""),
      .image_files = record.value("images", std::vector<std::string>()),
      .id = line.at("id").dump(),
      .error = line.value("error", ""),
      .text = line.value("text", line.value("planner_text", "")),
      .finish_reason = line.value("finish_reason", ""),
      .token_ids = line.value("token_ids", std::vector<int32_t>()),
      .prompt_tokens = line.value("usage", Json::object()).value("prompt_tokens", int64_t{0})};
  if (record.contains("original")) item.original = record.at("original");
  item.completion_tokens = line.value("usage", Json::object()).value("completion_tokens", int64_t{0});
  item.answer = line.value("majority_prediction", line.value("prediction", std::string(trimmed(item.text))));
  item.answers = line.value("answers", std::vector<std::string>());
  for (const Json& total : line.value("log_likelihoods", Json::array())) {
    item.log_likelihoods.push_back(number_of(total));
  }
  read_outputs(line, item);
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
