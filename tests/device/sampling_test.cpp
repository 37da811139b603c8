#include <cmath>

#include "base/random.h"
#include "device/rig.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

constexpr int32_t kFirstToken = 100;

Floats logit_row(std::vector<float> values) {
  Floats row(1, std::ssize(values));
  row.values = std::move(values);
  return row;
}

// Many are equal.
Floats coarse_logits(int64_t count) {
  Floats logits = Floats::random(1, count, 1);
  for (float& logit : logits.values) logit = std::round(logit * 1000) / 100;
  return logits;
}

struct Summarized {
  LogitSummary summary;
  std::vector<int32_t> best;
};

Summarized summarize(Rig& rig, const Floats& logits, int32_t known_token = -1, int64_t count = 4) {
  LogitSummary* summary = rig.upload(std::vector<LogitSummary>(1));
  Candidate* best = rig.upload(std::vector<Candidate>(count));
  rig->summarize_logits(rig.upload(logits), kFirstToken, rig.upload(std::vector{known_token}), summary, count,
                        best);
  Summarized result = {rig.download(summary, 1).front()};
  for (const Candidate& candidate : rig.download(best, count)) result.best.push_back(candidate.token);
  return result;
}

TEST_P(OnEveryDevice, LogitsAreSummarizedWithTiesToTheLowerId) {
  const Summarized result = summarize(rig, logit_row({500, 501, 501}), /*known_token=*/100);
  EXPECT_THAT(result.best, ElementsAre(101, 102, 100, kNoToken));
  EXPECT_EQ(result.summary.known_logit, 500);
  EXPECT_NEAR(result.summary.log_sum_exp, 501 + std::log(2 + std::exp(-1.0)), 1e-4);
  EXPECT_EQ(summarize(rig, Floats(1, 0)).summary.log_sum_exp, kNoLogit);
}

TEST_P(OnEveryDevice, TheBestOfManyLogitsMatchThePlainTwin) {
  Floats logits = coarse_logits(40'000);
  // On a GPU, these belong to one thread.
  for (size_t i = 5; i < logits.values.size(); i += 1024) logits.values[i] = 11;
  Rig oracle = Rig::oracle();
  const Summarized result = summarize(rig, logits, -1, kMaxCandidates);
  const Summarized expected = summarize(oracle, logits, -1, kMaxCandidates);
  EXPECT_EQ(result.best, expected.best);
  EXPECT_NEAR(result.summary.log_sum_exp, expected.summary.log_sum_exp, 1e-4);
}

TEST_P(OnEveryDevice, ANanAmongTheLogitsShows) {
  for (const int64_t place : {0, 40, 76}) {
    Floats logits = Floats::random(1, 77, 1);
    logits.values[place] = NAN;
    EXPECT_TRUE(std::isnan(summarize(rig, logits).summary.log_sum_exp)) << place;
  }
}

// The history's end lies on the page before its start.
std::vector<float> adjusted(Rig& rig, const std::vector<float>& logits, Adjustment adjustment,
                            const std::vector<int32_t>& history, const std::vector<TokenBias>& biases = {},
                            const TokenMask& mask = {}) {
  std::vector<int32_t> ids(kPageTokens - 1, 7);
  ids.insert(ids.end(), history.begin(), history.end());
  std::vector<int32_t> slots;
  while (slots.size() < ids.size()) {
    slots.push_back(static_cast<int32_t>((slots.size() + kPageTokens) % (2 * kPageTokens)));
  }
  int32_t* tokens = rig.upload(std::vector<int32_t>(2 * kPageTokens, kFirstToken));
  rig->record_tokens(rig.upload(ids), rig.upload(slots), std::ssize(ids), tokens);
  adjustment.bias_count = static_cast<int32_t>(biases.size());
  adjustment.length = static_cast<int32_t>(ids.size());
  adjustment.penalties.prompt_length += kPageTokens - 1;
  const Tensor output = rig.upload(Floats(1, std::ssize(logits)));
  rig->adjust_logits(rig.upload(logit_row(logits)), kFirstToken,
                     {rig.upload(std::vector{adjustment}), rig.upload(biases), tokens,
                      rig.upload<int32_t>({1, 0}), rig.upload(mask)},
                     output);
  return rig.download(output).values;
}

TEST_P(OnEveryDevice, ARepetitionPenaltyAppliesOnceToEachSeenTokenAfterItsBias) {
  EXPECT_THAT(
      adjusted(rig, {4, -4, 4, 4}, {.penalties = {.repetition = 2}}, {101, 100, 101, ~103, 104}, {{100, -6}}),
      ElementsAre(-4, -8, 4, 2));
}

TEST_P(OnEveryDevice, PresenceAndFrequencyPenaltiesCountOnlyTheOutput) {
  EXPECT_THAT(adjusted(rig, {0, 0, 0}, {.penalties = {.presence = 1, .frequency = 10, .prompt_length = 2}},
                       {100, 101, 101, 102, 102}),
              ElementsAre(0, -11, -21));
}

TEST_P(OnEveryDevice, TokensThatWouldRepeatAnNgramAreBanned) {
  const std::vector<int32_t> history = {100, 101, 102, 103, 101, 103, 100, 101};
  const auto with_size = [&](int32_t size) {
    return adjusted(rig, {0, 0, 0, 0, 0}, {.penalties = {.no_repeat_ngram_size = size}}, history);
  };
  EXPECT_THAT(with_size(1), ElementsAre(kNoLogit, kNoLogit, kNoLogit, kNoLogit, 0));
  EXPECT_THAT(with_size(2), ElementsAre(0, 0, kNoLogit, kNoLogit, 0));
  EXPECT_THAT(with_size(3), ElementsAre(0, 0, kNoLogit, 0, 0));
  EXPECT_THAT(with_size(1000), ::testing::Each(0));
}

TEST_P(OnEveryDevice, AMaskBansAllTokensButItsOwn) {
  const Adjustment masked = {.first_mask_word = kFirstToken / kTokensPerMaskWord};
  TokenMask mask;
  for (const int32_t token : {99, 101, 103}) allow_token(mask, token);
  EXPECT_THAT(adjusted(rig, {1, 2, 3, 4}, masked, {}, {{102, 9}, {103, 1}}, mask),
              ElementsAre(kNoLogit, 2, kNoLogit, 5));

  // Words that allow all, none and some, in a shard that starts and ends within one.
  mask.insert(mask.end(), {~0U, 0, 0x80000001, 0x3});
  std::vector<float> expected(125, kNoLogit);
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    if (allows_token(mask.data(), kFirstToken + i)) expected[i] = 1;
  }
  EXPECT_EQ(adjusted(rig, std::vector<float>(expected.size(), 1), masked, {}, {}, mask), expected);
}

std::vector<Contender> contenders_of(Rig& rig, const Floats& raw, const Floats& changed, const Draw& draw) {
  Contender* list = rig.upload(std::vector<Contender>(draw.count));
  rig->list_contenders(rig.upload(raw), rig.upload(changed), kFirstToken, rig.upload(std::vector{draw}),
                       draw.count, list);
  std::vector<Contender> all = rig.download(list, draw.count);
  std::erase_if(all, [](const Contender& contender) { return contender.adjusted.token == kNoToken; });
  return all;
}

TEST_P(OnEveryDevice, ContendersKeepTheirRawLogits) {
  const Floats raw = logit_row({1, 2, 3});
  EXPECT_THAT(contenders_of(rig, raw, logit_row({5, kNoLogit, 6}), {.count = 3}),
              ElementsAre(FieldsAre(FieldsAre(6, 102), 3, 6), FieldsAre(FieldsAre(5, 100), 1, 5)));
  EXPECT_THAT(contenders_of(rig, raw, logit_row({kNoLogit, kNoLogit, kNoLogit}), {1, 1, 3}),
              ElementsAre(FieldsAre(FieldsAre(kNoLogit, 100), 1, kNoLogit)));
}

TEST_P(OnEveryDevice, AChainHasEachTokenThatOutscoresAllBetterOnes) {
  const Floats logits = coarse_logits(3000);
  std::vector<Candidate> sorted;
  sorted.reserve(logits.values.size());
  for (const float logit : logits.values) {
    sorted.push_back({logit, kFirstToken + static_cast<int32_t>(sorted.size())});
  }
  std::ranges::sort(sorted, is_better);
  for (uint64_t key = 0; key < 10; ++key) {
    std::vector<int32_t> expected;
    float record = kNoLogit;
    for (const auto [logit, token] : sorted) {
      const float score = (logit / 2) + gumbel_noise(key, token);
      if (score > record) expected.insert(expected.begin(), token);
      record = std::max(record, score);
    }
    const auto tokens_with = [&](int32_t count) {
      std::vector<int32_t> tokens;
      for (const Contender& contender : contenders_of(rig, logits, logits, {key, 2, count})) {
        tokens.push_back(contender.adjusted.token);
      }
      return tokens;
    };
    EXPECT_EQ(tokens_with(64), expected);
    EXPECT_THAT(tokens_with(1), ElementsAre(expected.front()));
    EXPECT_EQ(tokens_with(2).back(), expected.back());
  }
}

TEST_P(OnEveryDevice, ALeadCountsAndWeighsTheBetterTokens) {
  Lead* leads = rig.upload(std::vector<Lead>(2));
  rig->measure_leads(rig.upload(logit_row({1, 3, kNoLogit, 1, 0})), kFirstToken,
                     rig.upload<LeadQuery>({{0, {1, 103}, 3, 0.5F}, {0, {}}}), 2, leads);
  const std::vector<Lead> found = rig.download(leads, 2);
  EXPECT_EQ(found[0].count, 2);
  EXPECT_NEAR(static_cast<double>(found[0].weight) * kLeadWeightUnit, 1 + std::exp(-1.0), 1e-6);
  EXPECT_THAT(found[1], FieldsAre(5, 0));
}

}  // namespace
}  // namespace shoal::testing
