#pragma once

#include <cmath>
#include <deque>
#include <map>
#include <utility>

#include "engine/fake_replica.h"
#include "engine/wire.h"

namespace shoal::testing {

// What steps would take, in units of a plain step of one row.
struct FakeCosts {
  double row = 0.05;   // each further row
  double draft = 0.1;  // the draft model's times, as a part of the target's
};

// Plays the coordinator, and checks every sample against a run of its sequence alone.
class Simulation {
 public:
  Simulation(const Limits& limits, int64_t max_idle_pages)
      : scheduler(limits, max_idle_pages),
        replica(limits),
        limits_(limits),
        draft_replica_(limits.of_draft_model()) {}

  void add(const SequenceRequest& request) {
    const int64_t length = std::ssize(request.prompt.token_ids);
    open[next_id_] = {request.prompt,
                      states_of(request.prompt),
                      length - 1 - request.scored_tokens,
                      request.scored_tokens + request.max_tokens,
                      request.may_rewind,
                      states_of({request.prompt.token_ids})};
    scheduler.add(next_id_++, request);
  }

  void cancel(int64_t id) {
    scheduler.remove(id);
    open.erase(id);
  }

  // Sends a step, or else takes in a result.
  void advance() {
    // Steps take the way that they take to another rank.
    const std::optional<Step> sent = std::ssize(in_flight_) < limits_.stage_count
                                         ? decode_step(encode_step(scheduler.next_step(), true))
                                         : std::nullopt;
    if (sent) {
      (sent->is_for_draft_model ? draft_rows : rows) += std::ssize(sent->token_ids);
      in_flight_.emplace_back(*sent, (sent->is_for_draft_model ? draft_replica_ : replica).run(*sent));
      return;
    }
    RC_ASSERT(!in_flight_.empty());
    // Another rank answers for the draft model, so its result may overtake others.
    const bool overtakes = in_flight_.back().first.is_for_draft_model && draft_rows % 2 == 0;
    const auto [step, states] = overtakes ? in_flight_.back() : in_flight_.front();
    in_flight_.erase(overtakes ? in_flight_.end() - 1 : in_flight_.begin());
    const double step_time = (step.is_for_draft_model ? costs.draft : 1) *
                             (1 + (costs.row * static_cast<double>(states.size() - 1)));
    time += step_time;
    if (step.is_for_draft_model) {
      scheduler.finish_draft_step(draft(step, states), step_time);
      return;
    }
    scheduler.finish_step(step_time);
    for (const SampleRequest& sample : step.samples) {
      if (open.contains(sample.sequence) && !scheduler.discards_sample(sample.sequence)) {
        accept(sample, states[sample.row]);
      }
    }
  }

  void finish() {
    while (!open.empty()) advance();
  }

  struct Expected {
    Prompt prompt;
    std::vector<uint64_t> states;
    int64_t position = 0;  // of its next sample
    int64_t samples_left = 0;
    bool is_to_be_rewound = false;
    std::vector<uint64_t> draft_states;  // which know nothing of images
  };

  Scheduler scheduler;
  FakeReplica replica;
  std::map<int64_t, Expected> open;
  int64_t rows = 0;
  int64_t draft_rows = 0;
  double time = 0;

  FakeCosts costs;
  // The parts of the draft model's tokens that are right, and that are not finite.
  double agreement = 0.8;
  double not_finite = 0;

 private:
  StepResult draft(const Step& step, const std::vector<uint64_t>& states) const {
    StepResult result;
    for (const SampleRequest& sample : step.samples) {
      const uint64_t state = states[sample.row];
      const int64_t position = step.positions[sample.row];
      RC_ASSERT(position < limits_.draft_model_len);
      if (open.contains(sample.sequence)) {
        const std::vector<uint64_t>& known = open.at(sample.sequence).draft_states;
        RC_ASSERT(position >= std::ssize(known) || state == known[position]);
      }
      const double luck = static_cast<double>(random_bits(state, 0) % 1000) / 1000;
      result.push_back({.sequence = sample.sequence,
                        .is_sampled = sample.known_token < 0,
                        .is_finite = luck < 1 - not_finite,
                        .token = {token_after(state) + (luck < agreement ? 0 : 1), std::log(0.5F)}});
    }
    return result;
  }

  void accept(const SampleRequest& sample, uint64_t state) {
    Expected& expected = open.at(sample.sequence);
    RC_ASSERT(state == expected.states.at(expected.position++));
    const std::vector<int32_t>& tokens = expected.prompt.token_ids;
    RC_ASSERT(sample.returns_hidden_state ||
              sample.known_token ==
                  (expected.position < std::ssize(tokens) ? tokens[expected.position] : -1));
    if (--expected.samples_left == 0 && std::exchange(expected.is_to_be_rewound, false)) {
      rewind(sample.sequence, state, expected);
    } else if (expected.samples_left == 0) {
      cancel(sample.sequence);
    } else if (sample.known_token < 0 && !sample.returns_hidden_state) {
      expected.states.push_back(next_state(state, token_after(state), 0, 0));
      expected.draft_states.push_back(next_state(expected.draft_states.back(), token_after(state), 0, 0));
      scheduler.obey(sample.sequence, command::Extend{token_after(state)});
    }
  }

  // With up to 40 tokens, of which the later half are sampled.
  void rewind(int64_t id, uint64_t state, Expected& expected) {
    std::vector<int32_t>& all = expected.prompt.token_ids;
    const std::vector<int32_t> tokens(
        std::min<int64_t>(1 + (state % 40), limits_.max_model_len - std::ssize(all)), token_after(state));
    all.insert(all.end(), tokens.begin(), tokens.end());
    expected.states = states_of(expected.prompt);
    expected.samples_left = ceil_div(std::ssize(tokens), 2);
    expected.position = std::ssize(all) - expected.samples_left;
    scheduler.obey(id, command::Rewind{tokens, expected.samples_left});
  }

  Limits limits_;
  FakeReplica draft_replica_;
  int64_t next_id_ = 0;
  std::deque<std::pair<Step, std::vector<uint64_t>>> in_flight_;
};

}  // namespace shoal::testing
