#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/step_times.h"

namespace shoal {

// What the policy needs to know of a sequence that could get draft tokens.
struct DraftCandidate {
  int64_t id = 0;
  int64_t backlog = 0;       // tokens before its last that the draft model has yet to read
  int64_t most_tokens = 0;   // that may be drafted
  int64_t tokens_ahead = 0;  // that it is expected to generate
  double acceptance_rate = 0;
};

// The decoding part of a step of the target model.
struct DecodeShape {
  int64_t sequences = 0;
  int64_t rows = 0;
  bool has_prompts = false;  // beside those rows, so that its time says nothing of them
};

// Who gets draft tokens for the next step, and the prices by which their number is decided.
struct DraftPlan {
  std::vector<int64_t> members;
  double token_seconds = 0;  // what an accepted token is worth; 0 for a probe, which only looks
  double row_seconds = 0;    // what verifying a draft token costs
};

// Decides when a draft model is worth running and for how many tokens, from the times of earlier steps.
//
// Predictions can be wrong, so it also keeps an account in seconds. All that drafting costs is taken from it,
// and accepted tokens pay into it, as does a small allowance on every step. Nothing is drafted that the
// account cannot pay for, so the allowance bounds what a run can lose.
class DraftPolicy {
 public:
  // Steps grow by doubling, so that costly rows are found out on a small one.
  int64_t max_step_rows() const { return 2 * target_times_.most_measured_rows(); }
  // `plain` is the next step as it would be without draft tokens, which may add up to `spare_rows`.
  DraftPlan plan(const DecodeShape& plain, int64_t spare_rows,
                 std::span<const DraftCandidate> candidates) const;
  // The expected gain in seconds from one more draft token, which is accepted with this chance.
  static double gain_of(const DraftPlan& plan, double chance) {
    return (chance * plan.token_seconds) - plan.row_seconds;
  }
  // Of the draft model, for one token of each of so many sequences.
  double pass_seconds(int64_t sequences) const { return draft_times_.seconds_for(sequences); }
  // How many draft tokens to verify, given the chance of each, in falling order.
  int64_t rows_to_verify(const DraftPlan& plan, const DecodeShape& plain,
                         std::span<const double> chances) const;
  // The draft model's first steps are short, so that it has been timed before it reads a long prompt.
  int64_t max_draft_step_rows() const { return max_draft_step_rows_; }

  void record_step(const DecodeShape& shape, double seconds);
  // Of the step that was recorded last.
  void record_accepted_token() { balance_ += plain_token_seconds_; }
  void record_draft_step(int64_t rows, bool samples, double seconds);

 private:
  DraftPlan price(const DecodeShape& plain, int64_t spare_rows,
                  std::span<const DraftCandidate> candidates) const;
  DraftPlan plan_probe(std::span<const DraftCandidate> candidates) const;
  double catch_up_seconds(const DraftCandidate& candidate) const;

  // A CUDA graph is captured at its second use, so only a size's third run shows its time.
  StepTimes target_times_{3};
  StepTimes draft_times_{1};
  int64_t max_draft_step_rows_ = 1;
  // Of the draft model's recent long steps, less the time of a single row.
  double catch_up_rows_ = 0;
  double catch_up_seconds_ = 0;

  double balance_ = 0;
  bool is_account_open_ = false;
  double plain_token_seconds_ = 0;
  double seconds_since_draft_ = 0;
};

}  // namespace shoal
