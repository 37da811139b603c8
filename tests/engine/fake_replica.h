#pragma once

#include <rapidcheck.h>

#include <set>

#include "base/random.h"
#include "engine/scheduler.h"

namespace shoal::testing {

// A model whose state at a position is a hash of all that it has read up to there.
inline uint64_t next_state(uint64_t state, int32_t token, uint64_t image, int32_t feature) {
  return random_bits(random_bits(random_bits(state, token), image), feature);
}

// Few tokens, so that sequences often agree.
inline int32_t token_after(uint64_t state) { return static_cast<int32_t>(state % 3); }

// The state after each of the prompt's tokens.
inline std::vector<uint64_t> states_of(const Prompt& prompt) {
  std::vector<std::pair<uint64_t, int32_t>> slots(prompt.token_ids.size());
  for (const PromptImage& image : prompt.images) {
    for (size_t i = 0; i < image.positions.size(); ++i) {
      slots[image.positions[i]] = {image.content, image.features[i]};
    }
  }
  std::vector<uint64_t> states(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    states[i] = next_state(i == 0 ? 0 : states[i - 1], prompt.token_ids[i], slots[i].first, slots[i].second);
  }
  return states;
}

// Stands in for the ranks. An image's `crop_count` is its content.
class FakeReplica {
 public:
  explicit FakeReplica(const Limits& limits)
      : limits_(limits), cache_(limits.kv_pages * kPageTokens), recurrent_(limits.state_slots) {}

  // Returns the state of each row.
  std::vector<uint64_t> run(const Step& step) {
    RC_ASSERT(std::ssize(step.token_ids) <= limits_.max_step_rows());
    RC_ASSERT(std::ssize(step.sequences) <= limits_.max_sequences);
    RC_ASSERT(std::ssize(step.pages) <= limits_.table_pages());
    for (const CacheCopy copy : step.copies) {
      RC_ASSERT(copy.from != copy.to);
      std::copy_n(&cache_.at(copy.from * kPageTokens), kPageTokens, &cache_.at(copy.to * kPageTokens));
    }
    std::vector<Slot> rows(step.token_ids.size());
    for (const ImageUse& use : step.images) {
      if (use.image != nullptr) {
        held_image_ = use.image->crop_count;
        ++encoded_images;
      }
      for (size_t i = 0; i < use.rows.size(); ++i) rows.at(use.rows[i]) = {0, held_image_, use.features[i]};
    }
    std::vector<uint64_t> states;
    for (const StepSequence& sequence : step.sequences) {
      for (int32_t row = sequence.first_row; row < sequence.first_row + sequence.token_count; ++row) {
        if (row < std::ssize(step.block_ends)) RC_ASSERT(step.block_ends[row] <= sequence.context_length);
        rows[row].token = step.token_ids[row];
        rows[row].state = rows[row].follow(state_before(step, sequence, step.positions[row]));
        states.push_back((cache_.at(step.cache_slots[row]) = rows[row]).state);
      }
    }
    // Real ranks write all rows before they read any, so no row may have spoilt another's context.
    for (const StepSequence& sequence : step.sequences) {
      for (int32_t position = 0; position < sequence.context_length; ++position) {
        const Slot& slot = slot_at(step, sequence, position);
        if (slot.state != slot.follow(state_before(step, sequence, position))) RC_FAIL("a foreign slot");
      }
      RC_ASSERT(state_before(step, sequence, sequence.context_length) ==
                states[sequence.first_row + sequence.token_count - 1]);
    }
    if (!recurrent_.empty()) carry_states(step, states);
    return states;
  }

  int64_t encoded_images = 0;

 private:
  struct Slot {
    int32_t token = 0;
    uint64_t image = 0;
    int32_t feature = 0;
    uint64_t state = 0;

    uint64_t follow(uint64_t before) const { return next_state(before, token, image, feature); }
  };

  // A recurrent state has to agree with the pages, and nothing but a copy can take it back.
  void carry_states(const Step& step, const std::vector<uint64_t>& states) {
    for (const CacheCopy copy : step.state_copies) {
      RC_ASSERT(copy.from != copy.to);
      recurrent_.at(copy.to) = recurrent_.at(copy.from);
    }
    std::set<int32_t> used;
    for (const StepSequence& sequence : step.sequences) {
      RC_ASSERT(used.insert(sequence.state).second);
      const int64_t first = sequence.context_length - sequence.token_count;
      RC_ASSERT(first == 0 || recurrent_.at(sequence.state) == state_before(step, sequence, first));
      recurrent_.at(sequence.state) = states[sequence.first_row + sequence.token_count - 1];
    }
  }

  const Slot& slot_at(const Step& step, const StepSequence& sequence, int64_t position) const {
    const int64_t page = step.pages.at(sequence.first_page + (position / kPageTokens));
    return cache_.at((page * kPageTokens) + (position % kPageTokens));
  }
  uint64_t state_before(const Step& step, const StepSequence& sequence, int64_t position) const {
    return position == 0 ? 0 : slot_at(step, sequence, position - 1).state;
  }

  Limits limits_;
  std::vector<Slot> cache_;
  std::vector<uint64_t> recurrent_;
  uint64_t held_image_ = 0;
};

}  // namespace shoal::testing
