#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apps/eval/scoring/completion_judge.h"
#include "engine/result_json.h"

namespace shoal::eval {

// What the journal keeps of an item.
struct FinishedItem {
  // One sample.
  struct Output {
    bool is_cut() const { return finish_reason == "length"; }
    bool is_looped() const { return finish_reason == "repetition"; }

    std::string text;
    std::optional<std::string> prediction;
    std::string reasoning;
    std::string finish_reason;
    double score = 0;
    bool is_empty = false;
    bool is_unreadable = false;
  };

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
  // Journals of earlier releases lack these.
  std::string prompt;  // as the model saw it
  std::string hardware;
  std::vector<std::string> image_files;
  std::optional<int64_t> original;  // the first item that asks the same, with its choices in another order

  // Read from the line, by `from_json` only.
  std::string id;  // as JSON
  std::string error;
  std::string text;
  std::string answer;  // for a submission: the majority's, the prediction, or else the trimmed text
  std::string finish_reason;
  std::vector<int32_t> token_ids;
  int64_t prompt_tokens = 0;
  int64_t completion_tokens = 0;  // of all samples
  std::vector<Point> points;
  std::vector<Output> outputs;  // none if it failed
  std::optional<Output> majority;
  std::vector<std::string> answers;
  std::vector<double> log_likelihoods;
};

// A result line with the score and what it rests on.
// `line` holds the result's own fields.
std::string prediction_line(OrderedJson line, const Item& item, const Task& task, Metric metric,
                            const Verdict& verdict);

}  // namespace shoal::eval
