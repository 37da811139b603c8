#include "engine/result_json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "models/interface/policy.h"

namespace shoal {
namespace {

// Those of an evaluation's predictions too.
constexpr auto kResultKeys = std::to_array<std::string_view>({"id",
                                                              "error",
                                                              "text",
                                                              "reasoning",
                                                              "tool_calls",
                                                              "token_ids",
                                                              "logprobs",
                                                              "finish_reason",
                                                              "usage",
                                                              "points",
                                                              "point_images",
                                                              "choices",
                                                              "prompt_token_ids",
                                                              "prompt_logprobs",
                                                              "top_logprobs",
                                                              "prompt_top_logprobs",
                                                              "actions",
                                                              "normalized_actions",
                                                              "semantic_decision",
                                                              "semantic_memory_add",
                                                              "semantic_current_subtask",
                                                              "planner_text",
                                                              "planner_text_refreshed",
                                                              "answers",
                                                              "prediction",
                                                              "score",
                                                              "precision",
                                                              "recall",
                                                              "log_likelihoods",
                                                              "unreadable",
                                                              "flexible_extract",
                                                              "multiple_choice_norm",
                                                              "majority_prediction",
                                                              "majority_score"});

OrderedJson rows_to_json(const std::vector<std::vector<float>>& rows) {
  OrderedJson json = OrderedJson::array();
  for (const std::vector<float>& row : rows) {
    OrderedJson& numbers = json.emplace_back();
    for (const float value : row) numbers.push_back(shortest(value));
  }
  return json;
}

OrderedJson pairs_of(const std::vector<TokenLogprob>& best) {
  OrderedJson pairs;
  for (const TokenLogprob& token : best) pairs.push_back({token.id, shortest(token.logprob)});
  return pairs;
}

OrderedJson sample_fields(const Result& result, bool with_logprobs) {
  if (result.error) return {{"error", *result.error}};
  OrderedJson line;
  if (result.action) {
    line["actions"] = rows_to_json(result.action->actions);
    line["normalized_actions"] = rows_to_json(result.action->normalized_actions);
    line.update(planner_fields(*result.action, result.text));
  } else {
    line["text"] = result.text;
  }
  if (result.reasoning) line["reasoning"] = *result.reasoning;
  for (const ToolCall& call : result.tool_calls) line["tool_calls"].push_back(to_openai_form(call));
  line["token_ids"] = result.token_ids;
  for (size_t i = 0; with_logprobs && i < result.logprobs.size(); ++i) {
    line["logprobs"].push_back(shortest(result.logprobs[i]));
  }
  line["finish_reason"] = name_of(result.finish_reason);
  line["usage"] = {{"prompt_tokens", result.prompt_tokens},
                   {"completion_tokens", result.token_ids.size()},
                   {"total_tokens", result.prompt_tokens + std::ssize(result.token_ids)}};
  add_points(result, line);
  if (!result.prompt_token_ids.empty()) line["prompt_token_ids"] = result.prompt_token_ids;
  for (const float logprob : result.prompt_logprobs) line["prompt_logprobs"].push_back(shortest(logprob));
  for (const auto& best : result.top_logprobs) line["top_logprobs"].push_back(pairs_of(best));
  for (const auto& best : result.prompt_top_logprobs) line["prompt_top_logprobs"].push_back(pairs_of(best));
  return line;
}

}  // namespace

std::string_view name_of(FinishReason reason) {
  constexpr auto kNames = std::to_array<std::string_view>({"stop", "length", "repetition", "tool_calls"});
  return kNames.at(static_cast<size_t>(reason));
}

OrderedJson to_openai_form(const ToolCall& call) {
  return {{"id", call.id},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
}

double shortest(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

void Label::add_data(const JsonObject& line, const std::string& key) {
  std::string name = key;
  while (std::ranges::count(kResultKeys, name) > 0 || (name != key && line.json().contains(name))) {
    name.insert(0, "input_");
  }
  data += fmt::format(",{}:{}", as_json_string(name), line.json().at(key).dump());
}

OrderedJson result_fields(std::span<const Result> samples, bool with_logprobs) {
  OrderedJson fields = sample_fields(samples.front(), with_logprobs);
  if (samples.size() == 1) return fields;
  int64_t tokens = 0;
  for (const Result& sample : samples) {
    OrderedJson choice = {{"index", fields["choices"].size()}};
    choice.update(sample_fields(sample, with_logprobs));
    fields["choices"].push_back(std::move(choice));
    tokens += std::ssize(sample.token_ids);
  }
  fields["usage"]["completion_tokens"] = tokens;
  fields["usage"]["total_tokens"] = samples.front().prompt_tokens + tokens;
  return fields;
}

std::string write_result(const Label& label, const OrderedJson& fields) {
  const std::string object = to_text(fields);
  return fmt::format(R"({{"id":{},{}{}}})", label.id, std::string_view(object).substr(1, object.size() - 2),
                     label.data);
}

void add_points(const Result& result, OrderedJson& object) {
  for (const Point& point : result.points) object["points"].push_back({point.x, point.y});
  if (!result.point_images.empty()) object["point_images"] = result.point_images;
}

}  // namespace shoal
