#include "apps/eval/scoring/metric.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "apps/eval/scoring/answers.h"
#include "apps/eval/scoring/choice_reader.h"
#include "apps/eval/scoring/mathvista.h"
#include "apps/eval/scoring/mmmu.h"
#include "apps/eval/scoring/numbers.h"
#include "apps/eval/scoring/pointing.h"
#include "apps/eval/scoring/text_scores.h"
#include "apps/eval/scoring/vqa.h"
#include "base/error.h"
#include "text/strings.h"

namespace shoal::eval {
namespace {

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

Judgement judge(Metric metric, const Item& item, const Result& completion, int64_t width, int64_t height) {
  const std::string_view text = trimmed(completion.text);
  switch (metric) {
    case Metric::exact_match:
      return {judge_prediction(item, std::string(text)).score};
    case Metric::vqa_accuracy:
      return {{{vqa_accuracy(text, item.answers)}}};
    case Metric::anls:
      return {{{best_of(item, text, normalized_similarity)}}};
    case Metric::relaxed_accuracy:
      return {{{best_of(item, text, relaxed_match)}}};
    case Metric::normalized_match:
      return {{{agreeing_answers(text, item.answers) > 0 ? 1.0 : 0.0}}};
    case Metric::numeric:
      return judge_prediction(item, final_number(text));
    case Metric::multiple_choice:
      return judge_choice(item, choice_in(text, item.choices));
    case Metric::mmmu:
      return judge_mmmu(item, text, /*guesses=*/false);
    case Metric::mathvista:
      return judge_mathvista(item, text);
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

double per_character(double log_likelihood, std::string_view choice) {
  return log_likelihood / static_cast<double>(std::max<size_t>(code_points_of(choice).size(), 1));
}

Judgement judge_likelihoods(const Item& item, std::span<const double> log_likelihoods) {
  const auto judge_best = [&](std::span<const double> values) {
    return judge_choice(item, std::ranges::max_element(values) - values.begin());
  };
  std::vector<double> normalized(log_likelihoods.size());
  std::ranges::transform(log_likelihoods, item.choices, normalized.begin(), per_character);
  Judgement judgement = judge_best(log_likelihoods);
  judgement.score.values[1] = judge_best(normalized).score.values[0];
  return judgement;
}

Score score_of_failure(Metric metric, const Item& item) {
  if (metric == Metric::cer) return character_errors(item, "");
  return {.weight = leaves_out_failures(metric) ? 0.0 : 1.0};
}

}  // namespace shoal::eval
