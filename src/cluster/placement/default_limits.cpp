#include "cluster/placement/default_limits.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace shoal {
namespace {

// Unless the user fixes it, the context may shrink to this so that a model fits.
constexpr int64_t kLeastDefaultContext = 4096;
// Likewise a step. On a GPU, long steps pay for expanding 4-bit weights.
constexpr int64_t kLeastDefaultStepTokens = 256;
constexpr int64_t kGpuStepTokens = 2048;
constexpr int64_t kGpuBatchStepTokens = 8192;
// A pipeline idles for as long as its longest step takes, and CPUs gain little from longer ones.
constexpr int64_t kCpuPipelineStepTokens = 64;
constexpr int64_t kLeastSnapshots = 8;  // of recurrent state, for the prefix cache

// They double, because 4-bit weights are multiplied with up to 64 tokens at a time.
constexpr int64_t kMaxGpuSequencesPerStage = 128;
// Beyond this, a CPU's step takes as much longer as it has more rows.
constexpr int64_t kMaxCpuSequencesPerStage = 64;
// For a step's logits, which must fit into a CPU rank's margin of memory twice.
constexpr int64_t kMaxCpuLogitBytes = 40'000'000;
constexpr int64_t kUsualSequenceTokens = 1024;

// An expert sees only a part of a step's tokens, and needs some dozens to repay reading it.
int64_t step_factor(const ExpertCounts& experts) {
  return experts.count == 0 ? 1
                            : static_cast<int64_t>(std::bit_floor<uint64_t>(
                                  std::clamp<int64_t>(experts.count / experts.top_k / 4, 1, 4)));
}

}  // namespace

DefaultLimits::DefaultLimits(const PlannedModel& model, bool has_gpus, const EngineOptions& options)
    : model_(model), has_gpus_(has_gpus), options_(options) {
  const int64_t positions = model.description.max_positions;
  context_ = options.max_model_len.value_or(std::min(positions, options.kv_cache_tokens.value_or(positions)));
  if (context_ > options.kv_cache_tokens.value_or(context_)) {
    fail("--kv-cache-tokens must be at least --max-model-len, which is {}", context_);
  }
  if (context_ > positions) {
    fail("--max-model-len {} is beyond the model's {} positions (max_position_embeddings in config.json)",
         context_, positions);
  }
}

Placer::Bounds DefaultLimits::bounds() const {
  return {.least_step_tokens = options_.max_num_batched_tokens.value_or(kLeastDefaultStepTokens),
          .least_pages = ceil_div(options_.max_model_len.value_or(std::min(context_, kLeastDefaultContext)),
                                  kPageTokens)};
}

Limits DefaultLimits::usual(int stage_count) const {
  const int64_t cpu_step_tokens = step_factor(model_.description.experts) *
                                  (stage_count > 1 ? kCpuPipelineStepTokens : kLeastDefaultStepTokens);
  return with_sequences(
      {.max_model_len = context_,
       .max_step_tokens =
           options_.max_num_batched_tokens.value_or(has_gpus_ ? kGpuStepTokens : cpu_step_tokens),
       .stage_count = stage_count,
       .max_draft_tokens = max_draft_tokens(options_),
       .is_reproducible = options_.reproducible,
       .activations = has_gpus_ && options_.precision == Precision::fast ? DType::bf16 : DType::f32,
       .draft_model_len = model_.draft != nullptr ? model_.draft->description.max_positions : 0,
       .has_fixed_draft_length = options_.fixed_draft_length,
       .max_block_tokens = std::min(model_.description.max_block_tokens, context_),
       .short_context = model_.description.short_context},
      options_.max_num_seqs.value_or(kSequencesPerStage * stage_count));
}

int64_t DefaultLimits::ample_pages(const Limits& limits) const {
  return options_.kv_cache_tokens ? ceil_div(*options_.kv_cache_tokens, kPageTokens)
                                  : limits.max_sequences * ceil_div(context_, kPageTokens);
}

Limits DefaultLimits::with_sequences(Limits limits, int64_t sequences) const {
  // A sequence keeps a second state to return to if it may be rewound, or has draft tokens.
  const int64_t states_per_sequence =
      model_.description.rewinds_sequences || limits.max_draft_tokens > 0 ? 2 : 1;
  const int64_t snapshots = options_.enable_prefix_caching ? kLeastSnapshots : 0;
  limits.max_sequences = sequences;
  limits.state_slots = model_.description.is_recurrent() ? (sequences * states_per_sequence) + snapshots : 0;
  return limits;
}

int64_t DefaultLimits::most_decodes(const Layout& layout, const Limits& limits) const {
  if (has_gpus_) return std::min(kMaxGpuSequencesPerStage, limits.max_step_tokens);
  // On CPUs, each further sequence slows all others, which only a run for throughput accepts.
  if (options_.optimize != Objective::throughput) return kSequencesPerStage;
  const int64_t row_bytes = ceil_div(model_.description.vocabulary_size, layout.tp) * size_of(DType::f32);
  const auto rows = static_cast<int64_t>(std::bit_floor<uint64_t>(kMaxCpuLogitBytes / row_bytes));
  // Half of a step is left to prompts.
  return std::min({kMaxCpuSequencesPerStage, rows, limits.max_step_tokens / 2});
}

Limits DefaultLimits::grown(const Layout& layout, Limits limits, const PagesWith& pages_with) const {
  int64_t pages = pages_with(limits);
  const int64_t context_pages = ceil_div(context_, kPageTokens);
  const auto adopt_if_room = [&](const Limits& larger, int64_t least_pages) {
    const int64_t left = pages_with(larger);
    if (left < least_pages) return false;
    limits = larger;
    pages = left;
    return true;
  };
  const auto pages_for = [&](int64_t sequences) {
    return sequences * std::min(context_pages, kUsualSequenceTokens / kPageTokens);
  };

  // A context that memory has cut already may lose a little more to this.
  const int64_t kept_context = pages >= context_pages ? context_pages : pages - (pages / 50);
  while (!options_.max_num_seqs && limits.max_decodes() < most_decodes(layout, limits)) {
    const int64_t doubled = 2 * limits.max_sequences;
    if (!adopt_if_room(with_sequences(limits, doubled), std::max(pages_for(doubled), kept_context))) break;
  }
  if (!has_gpus_) return limits;

  // Each of these may take a tenth of the cache, but none of the context.
  const auto kept_pages = [&] { return std::max(pages - (pages / 10), context_pages); };
  const bool has_crops = std::ranges::any_of(
      model_.description.tensors, [](const TensorSpec& tensor) { return tensor.site.is_per_crop; });
  if (has_crops && layout.tp > 1 && !model_.is_for_pre_split_files) {
    Limits dealing = limits;
    dealing.deals_crops = true;
    adopt_if_room(dealing, kept_pages());
  }
  if (options_.optimize == Objective::throughput && !options_.max_num_batched_tokens &&
      limits.activations == DType::bf16 && !limits.is_reproducible) {
    Limits longer = limits;
    longer.max_step_tokens = kGpuBatchStepTokens;
    adopt_if_room(longer, kept_pages());
  }
  return limits;
}

}  // namespace shoal
