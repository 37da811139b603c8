#include "engine/token_choice.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cmath>

#include "base/random.h"
#include "device/cpu/logits.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

struct Choice {
  int32_t token = 0;
  int rounds = 0;  // of questions
};

// As the sampler does, with the row dealt to so many ranks.
Choice choose(std::vector<float> logits, const Sampling& sampling, uint64_t noise_key, int ranks = 2) {
  const Draw draw = draw_for(sampling, noise_key);
  std::vector<cpu::LogitRow> shards;
  std::vector<Contender> contenders(static_cast<size_t>(ranks) * draw.count);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const Range own = deal(std::ssize(logits), ranks, rank);
    const cpu::LogitRow& shard =
        shards.emplace_back(cpu::LogitRow{std::span(logits).subspan(own.begin, own.size()), own.begin});
    cpu::list_contenders(shard, shard, draw, std::span(contenders).subspan(rank * draw.count, draw.count));
  }
  TokenChoice choice(sampling, draw, 0, contenders);
  int rounds = 0;
  for (; !choice.questions().empty(); ++rounds) {
    std::vector<Lead> leads;
    for (const LeadQuery& question : choice.questions()) {
      Lead& sum = leads.emplace_back();
      for (const cpu::LogitRow& shard : shards) {
        const Lead own = cpu::measure_lead(shard, question);
        sum = {sum.count + own.count, sum.weight + own.weight};
      }
    }
    choice.answer(leads);
  }
  return {choice.chosen().adjusted.token, rounds};
}

// From the whole row, sorted.
int32_t choose_by_definition(const std::vector<float>& logits, const Sampling& sampling, uint64_t noise_key) {
  std::vector<Candidate> row;
  row.reserve(logits.size());
  for (const float logit : logits) row.push_back({logit, static_cast<int32_t>(row.size())});
  std::ranges::sort(row, is_better);
  if (sampling.top_k > 0) row.resize(sampling.top_k);
  const auto weight_of = [&](const Candidate& it) {
    return std::exp((double{it.logit} - row[0].logit) / sampling.temperature);
  };
  double total = 0;
  for (const Candidate& candidate : row) total += weight_of(candidate);
  Candidate best;
  double lead = 0;
  for (const Candidate& candidate : row) {
    if (lead > 0 &&
        ((sampling.top_p < 1 && lead >= total * sampling.top_p) || weight_of(candidate) < sampling.min_p)) {
      break;
    }
    lead += weight_of(candidate);
    const Candidate scored = {
        (candidate.logit / sampling.temperature) + gumbel_noise(noise_key, candidate.token), candidate.token};
    if (is_better(scored, best)) best = scored;
  }
  return best.token;
}

// How often each of four tokens, with probabilities 0.1, 0.4, 0.2 and 0.3, is sampled.
std::vector<double> frequencies(const Sampling& sampling) {
  constexpr int kDraws = 40'000;
  const std::vector<float> row = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  std::vector<double> shares(row.size());
  for (int draw = 0; draw < kDraws; ++draw) {
    shares[choose(row, sampling, random_bits(1, draw)).token] += 1.0 / kDraws;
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

// Rows are flat or steep, and have ties, zeros of both signs and banned tokens.
TEST(TokenChoice, TakesWhatTheWholeRowWouldOnAnyLayout) {
  EXPECT_TRUE(rc::check([] {
    const auto key = *rc::gen::resize(100, rc::gen::arbitrary<uint64_t>());
    const float step = *rc::gen::element(0.0F, 0x1p-12F, 0x1p-7F, 0.25F);
    std::vector<float> logits(1000);
    for (size_t i = 0; i < logits.size(); ++i) {
      logits[i] =
          i % 9 == 4 ? kNoLogit : step * static_cast<float>(static_cast<int8_t>(random_bits(~key, i)));
    }
    const Sampling sampling = {.temperature = *rc::gen::element(0.5F, 1.0F, 4.0F),
                               .top_p = *rc::gen::element(0.0F, 0.1234F, 0.8765F, 1.0F),
                               .top_k = *rc::gen::element(0, 0, 1, 40, 257, 500, 999),
                               .min_p = *rc::gen::element(0.0F, 0.7F)};
    for (uint64_t draw = 0; draw < 5; ++draw) {
      const Choice choice = choose(logits, sampling, key + draw, *rc::gen::element(1, 2, 7));
      RC_ASSERT(choice.token == choose_by_definition(logits, sampling, key + draw));
      RC_ASSERT(choice.rounds <= (sampling.top_k > kMaxCandidates && sampling.top_p < 1 ? 18 : 1));
    }
  }));
}

}  // namespace
}  // namespace shoal::testing
