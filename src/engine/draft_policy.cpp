#include "engine/draft_policy.h"

#include <algorithm>
#include <cmath>

#include "device/paged_batch.h"

namespace shoal {
namespace {

// As parts of the target model's time: what drafting may lose, and what probes may take of that.
constexpr double kAllowance = 0.03;
constexpr double kProbePart = 0.02;
// The account opens with the time of this many steps, so that the first request need not wait for it.
constexpr double kOpeningSteps = 2;

}  // namespace

DraftPlan DraftPolicy::plan(const DecodeShape& plain, int64_t spare_rows,
                            std::span<const DraftCandidate> candidates) const {
  if (candidates.empty() || !target_times_.has_measured(plain.sequences)) return {};
  DraftPlan plan = price(plain, spare_rows, candidates);
  if (plan.token_seconds == 0) return plan_probe(candidates);

  const double saving =
      (target_times_.seconds_for(plain.rows) / static_cast<double>(plain.sequences)) - plan.token_seconds;
  double funds = balance_ - pass_seconds(std::ssize(candidates));
  for (const DraftCandidate& candidate : candidates) {
    const double cost = catch_up_seconds(candidate);
    if (cost > std::min(funds, saving * static_cast<double>(candidate.tokens_ahead))) continue;
    funds -= cost;
    plan.members.push_back(candidate.id);
  }
  return plan;
}

// By the draft length that gives the most tokens per second. The prices are 0 if that length is.
DraftPlan DraftPolicy::price(const DecodeShape& plain, int64_t spare_rows,
                             std::span<const DraftCandidate> candidates) const {
  const double plain_seconds = target_times_.seconds_for(plain.rows);
  auto tokens = static_cast<double>(plain.sequences);
  double best_token_seconds = plain_seconds / tokens;
  double drafting_seconds = 0;
  int64_t rows = 0;
  DraftPlan plan;
  for (int64_t length = 1;; ++length) {
    const int64_t rows_before = rows;
    for (const DraftCandidate& candidate : candidates) {
      if (length > candidate.most_tokens || rows == spare_rows) continue;
      tokens += std::pow(candidate.acceptance_rate, length);
      ++rows;
    }
    if (rows == rows_before) return plan;
    drafting_seconds += pass_seconds(rows - rows_before);
    const double step_seconds = target_times_.seconds_for(plain.rows + rows);
    const double token_seconds = (drafting_seconds + step_seconds) / tokens;
    if (token_seconds >= best_token_seconds) continue;
    best_token_seconds = plan.token_seconds = token_seconds;
    plan.row_seconds = (step_seconds - plain_seconds) / static_cast<double>(rows);
  }
}

// A probe drafts one token and compares it with the next sample, which takes no row of the target model.
DraftPlan DraftPolicy::plan_probe(std::span<const DraftCandidate> candidates) const {
  const DraftCandidate& cheapest = *std::ranges::min_element(candidates, {}, &DraftCandidate::backlog);
  const double cost = catch_up_seconds(cheapest) + pass_seconds(1);
  if (cost > std::min(balance_, kProbePart * seconds_since_draft_)) return {};
  return {.members = {cheapest.id}};
}

double DraftPolicy::catch_up_seconds(const DraftCandidate& candidate) const {
  return static_cast<double>(candidate.backlog) * catch_up_seconds_ / std::max(catch_up_rows_, 1.0);
}

int64_t DraftPolicy::rows_to_verify(const DraftPlan& plan, const DecodeShape& plain,
                                    std::span<const double> chances) const {
  int64_t best_rows = 0;
  double best_gain = -target_times_.seconds_for(plain.rows);
  double worth = 0;
  for (int64_t rows = 1; rows <= std::ssize(chances); ++rows) {
    worth += chances[rows - 1] * plan.token_seconds;
    const double gain = worth - target_times_.seconds_for(plain.rows + rows);
    if (gain <= best_gain) continue;
    best_rows = rows;
    best_gain = gain;
  }
  return best_rows;
}

void DraftPolicy::record_step(const DecodeShape& shape, double seconds) {
  balance_ += kAllowance * seconds;
  seconds_since_draft_ += seconds;
  if (shape.sequences == 0) return;
  if (!shape.has_prompts) target_times_.record(shape.rows, seconds);
  const double plain_seconds = target_times_.seconds_for(shape.sequences);
  plain_token_seconds_ = plain_seconds / static_cast<double>(shape.sequences);
  if (shape.rows > shape.sequences) {
    balance_ -= (shape.has_prompts ? target_times_.seconds_for(shape.rows) : seconds) - plain_seconds;
  }
  if (!is_account_open_ && plain_seconds > 0) {
    balance_ += kOpeningSteps * plain_seconds;
    is_account_open_ = true;
  }
}

void DraftPolicy::record_draft_step(int64_t rows, bool samples, double seconds) {
  constexpr int64_t kLeastLongRows = kPageTokens / 2;
  constexpr double kFading = 0.75;
  balance_ -= seconds;
  if (samples) seconds_since_draft_ = 0;
  max_draft_step_rows_ = std::max(max_draft_step_rows_, rows * kPageTokens);
  draft_times_.record(rows, seconds);
  if (rows < kLeastLongRows) return;
  catch_up_rows_ = (kFading * catch_up_rows_) + static_cast<double>(rows);
  catch_up_seconds_ = (kFading * catch_up_seconds_) + (seconds - pass_seconds(1));
}

}  // namespace shoal
