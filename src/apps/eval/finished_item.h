#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "apps/eval/metric.h"
#include "engine/result_json.h"

namespace shoal::eval {

// What the journal keeps of an item.
struct FinishedItem {
  static FinishedItem from_json(std::string_view data);
  std::string to_json() const;

  // The id without a string's quotes.
  std::string plain_id() const;

  std::string line;  // of predictions.jsonl
  Score score;
  std::vector<float> logprobs;
  double first_token_seconds = 0;
  double seconds = 0;
  std::string layout;                  // of the job that ran it
  std::vector<std::string> fallbacks;  // of that job's self-check
  size_t data_bytes = 0;  // the user's own data at the line's end, which can be long and need not be parsed

  // Read from the line, by `from_json` only.
  std::string id;  // as JSON
  std::string error;
  std::string text;
  std::string answer;  // the prediction, or else the text without outer white space
  std::string finish_reason;
  std::vector<int32_t> token_ids;
  int64_t prompt_tokens = 0;
  std::vector<Point> points;
};

// A result line with the score and what it rests on.
// `line` holds the result's own fields.
std::string prediction_line(OrderedJson line, const Item& item, Metric metric, const Judgement& judgement);

}  // namespace shoal::eval
