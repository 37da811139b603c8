#include "engine/draft_scheduler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace shoal {
namespace {

// Skips the shared pages that the draft model has read for other sequences. Returns how many tokens it must
// still read before the last one, which always runs, since it is sampled.
int64_t settle_backlog(ScheduledSequence& sequence, const PagePool& pool) {
  int64_t& read = sequence.draft.read;
  const int64_t last = sequence.length() - 1;
  while (read < last && pool.is_read_by_draft_model(sequence.table.pages[read / kPageTokens])) {
    read = round_up(read + 1, kPageTokens);
  }
  read = std::min(read, last);
  return last - read;
}

// The draft model reads an image's tokens as text.
int64_t add_text_run(const ScheduledSequence& sequence, Range positions, Step& step) {
  const int64_t row_shift = sequence.add_run(positions, step);
  step.vision_rows.clear();
  for (auto position = static_cast<int32_t>(positions.begin); position < positions.end; ++position) {
    step.rotary_positions[position + row_shift] = {position, position, position};
  }
  return row_shift;
}

void mark_as_read(int64_t positions, ScheduledSequence& sequence, PagePool& pool) {
  sequence.draft.read = positions;
  for (const int32_t page : std::span(sequence.table.pages).first(positions / kPageTokens)) {
    pool.mark_read_by_draft_model(page);
  }
}

// Runs what the draft model has not read, or else its last proposal.
void add_to_pass(int64_t id, ScheduledSequence& sequence, PagePool& pool, Step& step) {
  std::vector<int32_t>& tokens = sequence.request.prompt.token_ids;
  const int64_t length = sequence.length();
  const int64_t backlog = sequence.draft.proposals.empty() ? settle_backlog(sequence, pool) : 0;
  for (const Proposal& proposal : sequence.draft.proposals) tokens.push_back(proposal.token);
  const int64_t end = std::ssize(tokens);
  const int64_t row_shift = add_text_run(sequence, {end - 1 - backlog, end}, step);
  // A fully accepted draft leaves one token unread. Scoring that too lets the step run as a CUDA graph.
  sequence.add_samples(id, {end - (backlog == 1 ? 2 : 1), end}, row_shift, step);
  tokens.resize(length);
  mark_as_read(length, sequence, pool);
}

// Never at another sequence's cost.
bool grow_into_free_pages(int64_t positions, ScheduledSequence& sequence, PagePool& pool) {
  while (std::ssize(sequence.table.pages) * kPageTokens < positions) {
    if (pool.free_pages() == 0) return false;
    pool.grow(sequence.table);
  }
  return true;
}

double chance_of_all(const std::vector<Proposal>& proposals) {
  return proposals.empty() ? 1 : proposals.back().chance;
}

}  // namespace

std::optional<Step> DraftScheduler::next_step(ScheduledSequences& sequences, PagePool& pool) {
  // Until its first pass a round is planned afresh, since each step of catching up shows what the rest costs.
  if (round_.passes == 0) {
    round_ = plan_round(sequences, pool);
  } else {
    choose_who_goes_on(sequences);
  }
  Step step = round_.passes == 0 ? make_catch_up(sequences, pool) : Step();
  if (step.token_ids.empty()) step = make_pass(sequences, pool);
  if (step.token_ids.empty()) {
    offer_proposals(sequences);
    round_ = {};
    return std::nullopt;
  }
  step.is_for_draft_model = true;
  sent_ = {std::ssize(step.token_ids), std::ssize(target_steps_)};
  return step;
}

DraftScheduler::Round DraftScheduler::plan_round(ScheduledSequences& sequences, const PagePool& pool) const {
  const auto is_running = [](const auto& entry) { return entry.second.is_running(); };
  const int64_t max_decodes = ceil_div(std::ranges::count_if(sequences, is_running), limits_.stage_count);
  Round round;
  std::vector<DraftCandidate> candidates;
  for (auto& [id, sequence] : sequences) {
    if (!sequence.is_running()) continue;
    // A step with a prompt has no cheap rows.
    if (!sequence.is_decoding) return {};
    if (sequence.unscheduled() == 0 || round.plain.sequences == max_decodes) continue;
    ++round.plain.sequences;
    round.plain.rows += sequence.unscheduled();
    sequence.draft = {.read = sequence.draft.read};
    if (most_tokens(sequence) <= 0) continue;
    const int64_t generated = sequence.length() - sequence.prompt_length;
    candidates.push_back(
        {.id = id,
         .backlog = settle_backlog(sequence, pool),
         .most_tokens = most_tokens(sequence),
         .tokens_ahead = std::min(sequence.tokens_left(),
                                  std::max<int64_t>(generated, std::llround(usual_output_tokens_))),
         .acceptance_rate = acceptance_.rate(sequence.acceptance)});
  }
  const int64_t spare = spare_rows(round.plain);
  if (spare <= 0) return {};
  if (std::ssize(candidates) > spare) candidates.resize(spare);
  if (limits_.has_fixed_draft_length) {
    for (const DraftCandidate& candidate : candidates) round.plan.members.push_back(candidate.id);
  } else {
    round.plan = policy_.plan(round.plain, spare, candidates);
  }
  round.drafting = round.plan.members;
  return round;
}

// The tokens that a recurrent model runs again after a rejection count as draft tokens.
int64_t DraftScheduler::most_tokens(const ScheduledSequence& sequence) const {
  if (sequence.request.may_rewind) return 0;
  return std::min({limits_.max_draft_tokens + 1 - sequence.unscheduled(), sequence.tokens_left() - 1,
                   limits_.draft_model_len + 1 - sequence.length()});
}

int64_t DraftScheduler::spare_rows(const DecodeShape& plain) const {
  const int64_t rows = limits_.max_rows_with_drafts();
  return (limits_.has_fixed_draft_length ? rows : std::min(rows, policy_.max_step_rows())) - plain.rows;
}

void DraftScheduler::choose_who_goes_on(const ScheduledSequences& sequences) {
  int64_t room = spare_rows(round_.plain);
  for (const int64_t id : round_.plan.members) {
    if (sequences.contains(id)) room -= std::ssize(sequences.at(id).draft.proposals);
  }
  double gain = 0;
  for (const int64_t id : std::exchange(round_.drafting, {})) {
    if (!sequences.contains(id) || std::ssize(round_.drafting) >= room) continue;
    const ScheduledSequence& sequence = sequences.at(id);
    const std::vector<Proposal>& proposals = sequence.draft.proposals;
    // It has fewer if it was preempted, or if the draft model's logits were not finite.
    if (std::ssize(proposals) < round_.passes || round_.passes >= most_tokens(sequence)) continue;
    const double own_gain =
        DraftPolicy::gain_of(round_.plan, chance_of_all(proposals) * acceptance_.rate(sequence.acceptance));
    if (own_gain <= 0 && !limits_.has_fixed_draft_length) continue;
    gain += own_gain;
    round_.drafting.push_back(id);
  }
  if (!limits_.has_fixed_draft_length && gain <= policy_.pass_seconds(std::ssize(round_.drafting))) {
    round_.drafting.clear();
  }
}

// Empty if the members' backlogs fit into their first pass.
Step DraftScheduler::make_catch_up(ScheduledSequences& sequences, PagePool& pool) const {
  const int64_t max_rows = std::min(limits_.max_step_tokens, policy_.max_draft_step_rows());
  int64_t pass_rows = 0;
  for (const int64_t id : round_.drafting) pass_rows += settle_backlog(sequences.at(id), pool) + 1;
  Step step;
  if (pass_rows <= max_rows) return step;
  for (const int64_t id : round_.drafting) {
    ScheduledSequence& sequence = sequences.at(id);
    const int64_t count = std::min(settle_backlog(sequence, pool), max_rows - std::ssize(step.token_ids));
    if (count == 0) continue;
    const Range positions = Range{0, count}.shifted(sequence.draft.read);
    add_text_run(sequence, positions, step);
    mark_as_read(positions.end, sequence, pool);
  }
  return step;
}

Step DraftScheduler::make_pass(ScheduledSequences& sequences, PagePool& pool) {
  Step step;
  for (const int64_t id : round_.drafting) {
    ScheduledSequence& sequence = sequences.at(id);
    // With room for the row that will verify the new proposal.
    if (grow_into_free_pages(sequence.length() + round_.passes + 1, sequence, pool)) {
      add_to_pass(id, sequence, pool, step);
    }
  }
  for (SampleRequest& sample : step.samples) sample.sampling.top_logprobs = 0;
  ++round_.passes;
  return step;
}

void DraftScheduler::finish_step(ScheduledSequences& sequences, const StepResult& samples, double seconds) {
  const SentStep sent = std::exchange(sent_, {});
  policy_.record_draft_step(sent.rows, !samples.empty(),
                            seconds * static_cast<double>(1 + sent.delayed_steps));
  for (const Sample& sample : samples) {
    const auto found = sequences.find(sample.sequence);
    if (!sample.is_sampled || found == sequences.end() || !found->second.is_running()) continue;
    ScheduledSequence& sequence = found->second;
    if (!sample.is_finite) {
      acceptance_.observe(sequence.acceptance, /*confidence=*/0, /*is_accepted=*/false);
      continue;
    }
    const double confidence = std::exp(sample.token.logprob);
    std::vector<Proposal>& proposals = sequence.draft.proposals;
    const double chance = chance_of_all(proposals) * acceptance_.chance(sequence.acceptance, confidence);
    proposals.push_back({sample.token.id, confidence, chance});
  }
}

// The likeliest ones of all members. Chances fall along a draft, so each member offers a prefix of its own.
void DraftScheduler::offer_proposals(ScheduledSequences& sequences) const {
  std::vector<std::pair<double, int64_t>> owners;
  for (const int64_t id : round_.plan.members) {
    if (!sequences.contains(id)) continue;
    for (const Proposal& proposal : sequences.at(id).draft.proposals) {
      owners.emplace_back(proposal.chance, id);
    }
  }
  if (!limits_.has_fixed_draft_length) {
    std::ranges::sort(owners, std::greater());
    std::vector<double> chances(owners.size());
    std::ranges::transform(owners, chances.begin(), [](const auto& owner) { return owner.first; });
    owners.resize(policy_.rows_to_verify(round_.plan, round_.plain, chances));
  }
  for (const auto& [chance, id] : owners) ++sequences.at(id).draft.offered;
}

void DraftScheduler::finish_target_step(double seconds) {
  policy_.record_step(target_steps_.front(), seconds);
  target_steps_.pop_front();
}

// Every proposal that a sample reaches is compared with it, whether it was in the step or not.
void DraftScheduler::note_token(ScheduledSequence& sequence, int32_t token, bool is_accepted) {
  if (is_accepted) policy_.record_accepted_token();
  auto& [read, proposals, offered] = sequence.draft;
  offered = 0;
  if (proposals.empty()) return;
  const bool is_right = proposals.front().token == token;
  acceptance_.observe(sequence.acceptance, proposals.front().confidence, is_right);
  proposals.erase(proposals.begin(), is_right ? proposals.begin() + 1 : proposals.end());
  // The draft model has read each proposal but its last.
  if (!proposals.empty()) ++read;
}

void DraftScheduler::note_end(const ScheduledSequence& sequence) {
  constexpr double kWeightOfLatest = 0.25;
  const auto generated = static_cast<double>(sequence.length() - sequence.prompt_length);
  if (generated > 0) usual_output_tokens_ = std::lerp(usual_output_tokens_, generated, kWeightOfLatest);
}

}  // namespace shoal
