#include "device/check/sampling_probes.h"

#include <cmath>

#include "base/random.h"

namespace shoal::check {
namespace {

constexpr int32_t kFirstToken = 100;
constexpr int64_t kRows = 3;
constexpr double kScoreTolerance = 1e-3;

void read_candidate(const Candidate& candidate, Readings& readings) {
  readings.add(candidate.logit);
  readings.add(candidate.token);
}

void record_tokens(Harness& harness) {
  const int32_t* ids = harness.upload<int32_t>({7, ~9, 4});
  const int32_t* slots = harness.upload<int32_t>({2, 0, -1});
  int32_t* tokens = harness.upload(std::vector<int32_t>(3, 1));
  harness.run([&](int) { harness->record_tokens(ids, slots, 3, tokens); });
  for (const int32_t token : harness.download(tokens, 3)) harness.readings().add(token);
}

void summarize(Harness& harness, const Operand& operand) {
  constexpr int64_t kCount = 5;
  const Tensor logits = harness.random(kRows, operand);
  const int32_t* known =
      harness.upload<int32_t>({-1, kFirstToken, kFirstToken + static_cast<int32_t>(operand.cols) - 1});
  LogitSummary* summaries = harness.upload(std::vector<LogitSummary>(kRows));
  Candidate* best = harness.upload(std::vector<Candidate>(kRows * kCount));
  harness.run([&](int) { harness->summarize_logits(logits, kFirstToken, known, summaries, kCount, best); });
  for (const LogitSummary& summary : harness.download(summaries, kRows)) {
    harness.readings().add(summary.log_sum_exp, 10 * kScoreTolerance);  // the oracle adds in one long chain
    harness.readings().add(summary.known_logit);
  }
  for (const Candidate& candidate : harness.download(best, kRows * kCount)) {
    read_candidate(candidate, harness.readings());
  }
}

void adjust(Harness& harness, const Operand& operand) {
  constexpr int32_t kLength = 50;
  const Tensor logits = harness.random(kRows, operand);
  const Tensor adjusted = harness.poisoned(kRows, operand);
  std::vector<int32_t> tokens(2 * kPageTokens);
  for (size_t i = 0; i < tokens.size(); ++i) {
    tokens[i] = kFirstToken - 1 + static_cast<int32_t>(random_bits(5, i) % 6 * (operand.cols / 4));
  }
  std::vector<TokenBias> biases = {{kFirstToken, 3}};
  if (operand.cols > 1) biases.push_back({kFirstToken + static_cast<int32_t>(operand.cols) - 1, -2});
  const auto count = static_cast<int32_t>(biases.size());
  const std::vector<Adjustment> rows = {
      {.bias_count = count, .first_mask_word = 1},
      {.penalties = {.no_repeat_ngram_size = 2}, .length = kLength},
      {.bias_count = count,
       .penalties = {.repetition = 1.5F, .presence = 0.25F, .frequency = 0.5F, .prompt_length = 40},
       .length = kLength}};
  TokenMask mask(3 + (operand.cols / kTokensPerMaskWord));
  for (size_t i = 0; i < mask.size(); ++i) mask[i] = static_cast<uint32_t>(random_bits(6, i));
  const AdjustedRows uploaded = {harness.upload(rows), harness.upload(biases), harness.upload(tokens),
                                 harness.upload<int32_t>({1, 0}), harness.upload(mask)};
  harness.run([&](int) { harness->adjust_logits(logits, kFirstToken, uploaded, adjusted); });
  harness.read(adjusted, 1e-6);
}

void list_contenders(Harness& harness, const Operand& operand) {
  constexpr int32_t kCount = 32;
  const Tensor logits = harness.random(kRows, operand);
  const Tensor adjusted = harness.random(kRows, operand);
  const Draw* draws = harness.upload<Draw>({{1, 0.5F, 1}, {2, 0, 7}, {3, 0.125F, kCount}});
  Contender* lists = harness.upload(std::vector<Contender>(kRows * kCount));
  harness.run([&](int) { harness->list_contenders(logits, adjusted, kFirstToken, draws, kCount, lists); });
  for (const Contender& contender : harness.download(lists, kRows * kCount)) {
    read_candidate(contender.adjusted, harness.readings());
    harness.readings().add(contender.raw_logit);
    harness.readings().add(contender.score, kScoreTolerance);
  }
}

void measure_leads(Harness& harness, const Operand& operand) {
  const Tensor logits = harness.random(kRows, operand);
  const LeadQuery* queries = harness.upload<LeadQuery>(
      {{0, {0.5F, kFirstToken + 9}}, {2, {0, kFirstToken + 99}, 1, 4}, {1, {}, 1, 0.5F}});
  Lead* leads = harness.upload(std::vector<Lead>(kRows));
  harness.run([&](int) { harness->measure_leads(logits, kFirstToken, queries, kRows, leads); });
  for (const Lead& lead : harness.download(leads, kRows)) {
    harness.readings().add(static_cast<double>(lead.count));
    harness.readings().add(static_cast<double>(lead.weight), 1e-5 * static_cast<double>(lead.weight));
  }
}

void log_sum_exps(Harness& harness, const Operand& operand, int64_t segment) {
  const Tensor logits = harness.random(kRows, operand);
  const Tensor totals = harness.poisoned(kRows, Operand::floats(ceil_div(operand.cols, segment) + 1));
  harness.run([&](int) { harness->log_sum_exps(logits, segment, totals); });
  harness.read(totals, operand.tolerance());
}

}  // namespace

std::vector<Probe> sampling_probes(int64_t logits, int64_t segment) {
  const Operand operand = Operand::floats(logits);
  std::vector<Probe> probes = {
      {"record of tokens", record_tokens},
      {"summary of logits", [=](Harness& harness) { summarize(harness, operand); }},
      {"biases and penalties", [=](Harness& harness) { adjust(harness, operand); }},
      {"draw of tokens", [=](Harness& harness) { list_contenders(harness, operand); }},
      {"weight of a nucleus", [=](Harness& harness) { measure_leads(harness, operand); }}};
  if (segment > 0) {
    probes.push_back(
        {"log-sum-exps of segments", [=](Harness& harness) { log_sum_exps(harness, operand, segment); }});
  }
  return probes;
}

}  // namespace shoal::check
