#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/acceptance.h"
#include "engine/page_pool.h"
#include "layers/step.h"
#include "models/interface/sequence.h"

namespace shoal {

// A token that the draft model expects.
struct Proposal {
  int32_t token = 0;
  double confidence = 0;  // see AcceptanceModel
  double chance = 0;      // that it and all before it are accepted
};

// Where the draft model stands with a running sequence.
struct DraftProgress {
  int64_t read = 0;                 // positions that are in its KV cache
  std::vector<Proposal> proposals;  // for the positions after the sequence's last token
  int64_t offered = 0;              // how many of those the next step is to verify
};

// A request as the scheduler holds it.
struct ScheduledSequence {
  SequenceRequest request;      // its token ids grow with the completion
  std::vector<Symbol> symbols;  // of the positions that must run
  int64_t next_sampled = 0;     // the first position whose sample has not been asked for
  int64_t scheduled = 0;        // positions that are cached or in a step; until it starts, an estimate
  PageTable table;              // empty unless it runs
  std::optional<int64_t> first_match;
  bool is_decoding = false;  // all that it started with has been scheduled
  int64_t prompt_length = 0;
  bool is_rewound = false;
  std::vector<int32_t> draft_tokens;  // that are in a step and not yet checked, the last first
  int64_t void_samples = 0;

  // With a draft model.
  DraftProgress draft;
  AcceptanceRecord acceptance;

  // Of a recurrent model, while it runs.
  int32_t state = 0;
  std::optional<int32_t> prompt_state;        // to return to
  std::optional<int32_t> state_before_draft;  // from before the step with draft tokens, at `draft_start`
  int64_t draft_start = 0;
  int64_t branch = 0;  // up to here it repeats an earlier sequence that left no snapshot

  bool is_running() const { return !table.pages.empty(); }
  int64_t length() const { return std::ssize(request.prompt.token_ids); }
  int64_t tokens_left() const { return prompt_length + request.max_tokens - length(); }
  int64_t unscheduled() const { return std::ssize(symbols) - scheduled; }
  std::span<const Symbol> prefix(int64_t count) const { return std::span(symbols).first(count); }
  // What may yet be replaced is shared with no other.
  int64_t settled() const { return request.may_rewind ? std::min(scheduled, prompt_length) : scheduled; }

  // `end`, or the end of the bidirectional block that it would cut.
  int64_t with_whole_blocks(int64_t end) const;

  // Starts its run of rows in a step, and adds the tokens at `positions`. Returns the number that turns a
  // position into a row.
  int64_t add_run(Range positions, Step& step) const;
  // These three only add to a run that has been started.
  void add_blocks(Range positions, int64_t row_shift, Step& step) const;
  void add_tokens(Range positions, Step& step) const;
  void add_samples(int64_t id, Range positions, int64_t row_shift, Step& step) const;
};

// By id. Those that run are the oldest.
using ScheduledSequences = std::map<int64_t, ScheduledSequence>;

}  // namespace shoal
