#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "cluster/placement/cluster_spec.h"
#include "cluster/placement/model_description.h"
#include "device/paged_batch.h"
#include "shoal/options.h"
#include "weights/storage.h"

namespace shoal {

// Unless --max-num-seqs is given. DefaultLimits makes it more if the cache has room.
inline constexpr int64_t kSequencesPerStage = 16;

// The most draft tokens of one completion in a step. With a draft model, the default fills a CUDA graph of 8
// rows.
inline int64_t max_draft_tokens(const EngineOptions& options) {
  constexpr int64_t kDraftModelDefault = 7;
  return options.speculate == 0 && options.draft_model ? kDraftModelDefault : options.speculate;
}

// Replicas of pp stages of tp ranks.
struct Layout {
  int tp = 1;
  int pp = 1;
  int dp = 1;
};

// What every rank sizes its buffers by, and the scheduler keeps to.
struct Limits {
  int64_t max_model_len = 0;
  int64_t max_sequences = 0;
  int64_t max_step_tokens = 0;
  int64_t kv_pages = 0;
  int stage_count = 1;
  int64_t state_slots = 0;       // of a recurrent model
  int64_t max_draft_tokens = 0;  // of one completion in a step
  bool is_reproducible = false;
  DType activations = DType::f32;
  bool deals_crops = false;     // as in Shard
  bool deals_experts = false;   // likewise
  int64_t draft_model_len = 0;  // the draft model's context, or 0 if there is none
  bool has_fixed_draft_length = false;
  int64_t max_block_tokens = 0;  // these two as in ModelDescription
  int64_t short_context = 0;

  // A step that would end within a bidirectional block takes the rest of it too.
  int64_t max_step_rows() const { return max_step_tokens + max_block_tokens; }
  // The most completions in a step, since each stage gets a step of its own.
  int64_t max_decodes() const { return ceil_div(max_sequences, stage_count); }
  // The most tokens of a `backlog` of prompts in a step. A pipeline waits for its longest step, so they are
  // spread too, but not into steps that run poorly.
  int64_t max_prompt_tokens(int64_t backlog) const {
    const int64_t even_share = std::max(ceil_div(backlog, stage_count), ceil_div(max_step_tokens, 4));
    return stage_count > 1 ? std::min(even_share, max_step_tokens) : max_step_tokens;
  }
  // Rows are cheap only while a step waits for memory or links, so draft tokens just fill up a small one.
  int64_t max_rows_with_drafts() const {
    constexpr int64_t kCheapRows = 16;
    return max_draft_tokens == 0 ? 1 : std::min(std::max(kCheapRows, max_draft_tokens + 1), max_step_tokens);
  }
  // Rows of logits that are held at once.
  int64_t logit_rows() const { return std::max(max_decodes(), max_rows_with_drafts()); }
  // Patches that go through a vision encoder together, whose rows are several times narrower than the
  // decoder's.
  int64_t max_encoder_rows() const { return 4 * max_step_tokens; }
  // The most entries in a step's page table. Sequences may share pages, so this can exceed `kv_pages`.
  int64_t table_pages() const { return max_sequences * ceil_div(max_model_len, kPageTokens); }

  // For the draft model's own steps. It has one stage, and as many pages as the target model.
  Limits of_draft_model() const {
    return {.max_model_len = std::min(max_model_len, draft_model_len),
            .max_sequences = std::min(max_sequences, max_rows_with_drafts()),
            .max_step_tokens = max_step_tokens,
            .kv_pages = kv_pages,
            .max_draft_tokens = max_draft_tokens,
            .is_reproducible = is_reproducible,
            .activations = activations};
  }
};

// The first rank of each replica holds all of a draft model, which therefore needs no collectives.
inline bool holds_draft_model(const Stage& stage, const Shard& shard) {
  return stage.is_first && shard.index == 0;
}

// A draft model's part of a Footprint.
struct DraftFootprint {
  int64_t bytes_with(int64_t pages) const { return weight_bytes + (pages * page_bytes) + workspace_bytes; }

  int64_t weight_bytes = 0;
  int64_t page_bytes = 0;
  int64_t arena_bytes = 0;
  int64_t workspace_bytes = 0;

  // What each of its steps goes through. The Footprint's figures for that are the target model's alone.
  int64_t layers = 0;
  int64_t streamed_bytes = 0;
  int64_t parameters = 0;
};

// What a rank's slices cost it.
struct Footprint {
  int64_t weight_bytes = 0;
  int64_t mapped_bytes = 0;    // of those, what a CPU uses in place in the files
  int64_t streamed_bytes = 0;  // of those, what every step reads
  int64_t layer_parameters = 0;
  int64_t head_parameters = 0;
  // Routed experts count in these three, and not in the last three.
  int64_t expert_bytes = 0;
  int64_t expert_parameters = 0;
  int64_t expert_layers = 0;
  // The all-reduces that reordered matrices add to a step, and their widths together.
  int64_t input_gathers = 0;
  int64_t gathered_inputs = 0;

  int64_t page_bytes = 0;       // of the KV cache
  int64_t record_bytes = 0;     // for each page: its tokens, which penalties read
  int64_t state_bytes = 0;      // all slots of recurrent state
  int64_t arena_bytes = 0;      // for the layers' activations
  int64_t kernel_bytes = 0;     // for the device's own use
  int64_t workspace_bytes = 0;  // those two, the buffers of images and sampling, and a GPU's padding

  std::optional<DraftFootprint> draft;  // on a rank that holds a draft model

  // The weights that a step of so many tokens is expected to read.
  double bytes_read(const ExpertCounts& experts, double tokens) const {
    return static_cast<double>(streamed_bytes) +
           (experts.part_chosen_by(tokens) * static_cast<double>(expert_bytes));
  }
  int64_t bytes_with(int64_t pages) const {
    return weight_bytes + (pages * (page_bytes + record_bytes)) + state_bytes + workspace_bytes;
  }
};

struct RankPlan : Footprint {
  int rank = 0;
  int replica = 0;
  int stage_index = 0;
  Stage stage;
  Shard shard;
  Range query_heads;
  Range kv_heads;
  Range experts;  // these two are empty if it holds none
  Range expert_width;
  int64_t kv_bytes = 0;  // with the recurrent states
  std::vector<std::string> files;

  // Its number in its replica's Division.
  int place() const { return (stage_index * shard.count) + shard.index; }
  int64_t total_bytes() const { return weight_bytes + kv_bytes + workspace_bytes; }
};

// The request that speeds are predicted for.
struct TypicalRequest {
  int64_t prompt_tokens = 1024;
  int64_t decode_tokens = 128;
};

struct Prediction {
  double first_token_seconds = 0;  // of a lone request, on the slowest replica
  double decode_rate = 0;          // its tokens per second
  double throughput = 0;           // generated tokens per second of all replicas under full load
  double draft_rate = 0;  // tokens per second of a draft model alone. The other figures are without it
};

// A layout that the model fits in.
struct Alternative {
  Layout layout;
  Limits limits;
  Prediction prediction;
  bool has_tensor_groups_inside_nodes = true;
  bool is_paged = false;  // the mapped weights do not fit, and are read again at every step
};

// Who holds which slice.
struct Plan : Alternative {
  std::vector<RankPlan> ranks;  // by rank
  std::vector<Division> replicas;
  Objective objective = Objective::latency;
  TypicalRequest request;
  std::vector<Alternative> alternatives;  // best first, so the plan's own leads

  // How many of rank 0's threads decode images, and how many images they keep ready.
  int preparer_count() const { return std::min(2 * layout.dp, 16); }
};

// What a dry run of a rank's longest step has found, in bytes.
struct WorkspaceSize {
  int64_t arena = 0;   // the most that activations take at once
  int64_t widest = 0;  // the largest of those buffers, of which a kernel may keep a repacked copy
  int64_t held = 0;    // the image features that last from step to step
};

using DryRun = std::function<WorkspaceSize(const Shard&, bool is_first_stage, const Limits&)>;

// All that the planner knows of a checkpoint.
struct PlannedModel {
  const ModelDescription& description;
  std::span<const Storage> storage;
  DryRun dry_run;
  std::optional<Division> division;  // if it is pre-split
  // Then rank = place, since users copy those files to nodes by rank, and all tensors are shared out.
  bool is_for_pre_split_files = false;
  const PlannedModel* draft = nullptr;  // its draft model, if any
};

}  // namespace shoal
