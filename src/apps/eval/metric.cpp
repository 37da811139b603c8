#include "apps/eval/metric.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "apps/eval/answers.h"
#include "apps/eval/choice_reader.h"
#include "apps/eval/pointing.h"
#include "apps/eval/text_scores.h"
#include "apps/eval/vqa.h"
#include "base/error.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

double equality(std::string_view completion, std::string_view answer) { return completion == answer ? 1 : 0; }

// Against the nearest answer.
Score character_errors(const Item& item, std::string_view completion) {
  std::vector<Score> scores;
  for (const std::string& answer : item.answers) {
    const std::u32string meant = code_points_of(answer);
    scores.push_back({{static_cast<double>(edit_distance(code_points_of(completion), meant))},
                      static_cast<double>(meant.size())});
  }
  return std::ranges::min(scores, {},
                          [](const Score& it) { return it.values[0] / std::max(it.weight, 1.0); });
}

// Near the end of an episode, the answer may be shorter than the chunk.
Score squared_errors(const Item& item, const std::vector<std::vector<float>>& chunk) {
  const size_t joints = chunk.front().size();
  if (item.actions.size() % joints != 0 || item.actions.size() > chunk.size() * joints) {
    fail("the answer has {} numbers, but must be up to {} actions of {}", item.actions.size(), chunk.size(),
         joints);
  }
  Score score = {.weight = static_cast<double>(item.actions.size())};
  for (size_t i = 0; i < item.actions.size(); ++i) {
    score.values[0] += std::pow(chunk[i / joints][i % joints] - item.actions[i], 2);
  }
  return score;
}

Score score_points(const Item& item, const Result& completion, int64_t width, int64_t height) {
  Image mask;
  const auto mask_of = [&](size_t target) -> const Image& {
    if (target >= item.masks.size()) return mask;
    const ImageFile file = ImageFile::read(item.masks[target]);
    mask = file.decode_mask();
    if (mask.width != width || mask.height != height) {
      fail("{}: the mask is {} x {} pixels, but the image is {} x {}", file.name, mask.width, mask.height,
           width, height);
    }
    return mask;
  };
  const auto [f1, precision, recall] =
      score_pointing(completion.points, item.targets.value_or(std::vector<Point>()), mask_of);
  return {{f1, precision, recall}};
}

}  // namespace

double best_of(const Item& item, std::string_view completion,
               double (*compare)(std::string_view, std::string_view)) {
  double best = 0;
  for (const std::string& answer : item.answers) best = std::max(best, compare(completion, answer));
  return best;
}

Judgement judge_prediction(const Item& item, std::optional<std::string> prediction) {
  return {{{prediction ? best_of(item, *prediction, equality) : 0}}, std::move(prediction)};
}

std::vector<std::string> figure_names(Metric metric, bool by_likelihood) {
  if (metric == Metric::none) return {};
  if (metric == Metric::pointing) return {name_of(metric), "precision", "recall"};
  if (by_likelihood) return {name_of(metric), "multiple_choice_norm"};
  return {name_of(metric)};
}

double figure_of(Metric metric, const Score& sum, size_t figure) {
  if (metric == Metric::none) return std::numeric_limits<double>::quiet_NaN();
  if (metric == Metric::perplexity) return std::exp(sum.values[figure] / sum.weight);
  if (metric == Metric::action_mse) return sum.values[figure] / sum.weight;
  // Errors on a blank page still count.
  return sum.values[figure] / std::max(sum.weight, 1.0);
}

bool is_share(Metric metric) { return metric != Metric::none && !is_lower_better(metric); }

bool is_lower_better(Metric metric) { return metric == Metric::cer || leaves_out_failures(metric); }

Judgement judge(Metric metric, const Item& item, const Result& completion, int64_t width, int64_t height) {
  const std::string_view text = trimmed(completion.text);
  switch (metric) {
    case Metric::exact_match:
      return {{{best_of(item, text, equality)}}};
    case Metric::vqa_accuracy:
      return {{{vqa_accuracy(text, item.answers)}}};
    case Metric::anls:
      return {{{best_of(item, text, normalized_similarity)}}};
    case Metric::relaxed_accuracy:
      return {{{best_of(item, text, relaxed_match)}}};
    case Metric::multiple_choice: {
      const std::optional<size_t> choice = choice_in(text, item.choices);
      return judge_prediction(item, choice ? std::optional(letter_of(*choice)) : std::nullopt);
    }
    case Metric::count: {
      const std::optional<int64_t> count = count_in(text, std::ssize(completion.points));
      return judge_prediction(item, count ? std::optional(std::to_string(*count)) : std::nullopt);
    }
    case Metric::pointing:
      return {score_points(item, completion, width, height)};
    case Metric::cer:
      return {character_errors(item, text)};
    case Metric::perplexity:
      return {{{-std::accumulate(completion.logprobs.begin(), completion.logprobs.end(), 0.0)},
               static_cast<double>(completion.logprobs.size())}};
    case Metric::action_mse:
      return {squared_errors(item, completion.action.value_or(ActionChunk()).actions)};
    case Metric::none:
      break;
  }
  return {};
}

Judgement judge_likelihoods(const Item& item, std::span<const double> log_likelihoods) {
  const auto judge_best = [&](std::span<const double> values) {
    return judge_prediction(item, letter_of(std::ranges::max_element(values) - values.begin()));
  };
  std::vector<double> per_character(log_likelihoods.begin(), log_likelihoods.end());
  for (size_t i = 0; i < per_character.size(); ++i) {
    per_character[i] /= static_cast<double>(std::max<size_t>(code_points_of(item.choices[i]).size(), 1));
  }
  Judgement judgement = judge_best(log_likelihoods);
  judgement.score.values[1] = judge_best(per_character).score.values[0];
  return judgement;
}

bool leaves_out_failures(Metric metric) {
  return metric == Metric::perplexity || metric == Metric::action_mse;
}

Score score_of_failure(Metric metric, const Item& item) {
  if (metric == Metric::cer) return character_errors(item, "");
  return {.weight = leaves_out_failures(metric) ? 0.0 : 1.0};
}

}  // namespace shoal::eval
