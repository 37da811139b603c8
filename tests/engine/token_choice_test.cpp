#include "engine/token_choice.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/random.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

// How often each of four tokens, with probabilities 0.1, 0.4, 0.2 and 0.3, is sampled.
std::vector<double> frequencies(const Sampling& sampling) {
  constexpr int kDraws = 40'000;
  const std::vector<Candidate> row = {
      {std::log(0.1F), 0}, {std::log(0.4F), 1}, {std::log(0.2F), 2}, {std::log(0.3F), 3}};
  std::vector<double> shares(row.size());
  for (int draw = 0; draw < kDraws; ++draw) {
    shares[choose_token(row, sampling, random_bits(1, draw))] += 1.0 / kDraws;
  }
  return shares;
}

// Four standard deviations.
auto about(double share) { return ::testing::DoubleNear(share, 0.01); }

TEST(TokenChoice, SamplesFromTheTemperedSoftmax) {
  EXPECT_THAT(frequencies({.temperature = 0}), ElementsAre(0, about(1), 0, 0));
  EXPECT_THAT(frequencies({.temperature = 1}), ElementsAre(about(0.1), about(0.4), about(0.2), about(0.3)));
  EXPECT_THAT(frequencies({.temperature = 0.5F}),
              ElementsAre(about(1 / 30.0), about(16 / 30.0), about(4 / 30.0), about(0.3)));
}

TEST(TokenChoice, CutsByCountAndThenByProbability) {
  const auto best_two = ElementsAre(0, about(4 / 7.0), 0, about(3 / 7.0));
  EXPECT_THAT(frequencies({.temperature = 1, .top_k = 2}), best_two);
  EXPECT_THAT(frequencies({.temperature = 1, .top_p = 0.69F}), best_two);
  EXPECT_THAT(frequencies({.temperature = 1, .top_p = 0.75F}),
              ElementsAre(0, about(4 / 9.0), about(2 / 9.0), about(3 / 9.0)));
  EXPECT_THAT(frequencies({.temperature = 1, .top_p = 0.75F, .top_k = 3}), best_two);
  EXPECT_THAT(frequencies({.temperature = 1, .top_p = 0}), ElementsAre(0, about(1), 0, 0));
}

TEST(TokenChoice, PenalizesEachSeenTokenOnce) {
  std::vector<Candidate> row = {{4, 0}, {-4, 1}, {4, 2}};
  adjust_logits(row, {.sampling = {.repetition_penalty = 2}, .seen_tokens = {1, 0, 1, 7}});
  EXPECT_THAT(
      row, ElementsAre(::testing::FieldsAre(2, 0), ::testing::FieldsAre(-8, 1), ::testing::FieldsAre(4, 2)));
}

}  // namespace
}  // namespace shoal::testing
