#include "cluster/placement/speed.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "device/paged_batch.h"

namespace shoal {
namespace {

// Starting a layer's threads, or its kernels: four matmuls at 4 us each, and up to seven small ones at 3 us.
constexpr double kCpuLayerSeconds = 20e-6;
constexpr double kGpuLayerSeconds = 36e-6;
// Starting on a chosen expert's three matrices, on a CPU. On a GPU they all start together.
constexpr double kCpuExpertSeconds = 4e-6;
// How often a row of the routes goes through memory: gathered, packed, written and summed.
constexpr double kExpertRowPasses = 4;
// Of the tokens that a trained router gives each expert, the deviation over the mean. This is assumed.
constexpr double kPopularityDeviation = 0.5;
constexpr double kDiskBytesPerSecond = 1e9;
// Of the last layer, a row that is not sampled needs only the projections into attention.
constexpr double kUnsampledPartOfLastLayer = 0.125;

// For one weight and all `rows`. A measured batch lies on a line with a long prompt's first `long_rows`.
double seconds_per_parameter(const Processor& processor, int64_t rows, int64_t long_rows) {
  const auto at_rate = [](int64_t count, double rate) { return 2 * static_cast<double>(count) / rate; };
  const double batch_rate = processor.batch_operations_per_second;
  if (batch_rate == 0 || rows >= long_rows) return at_rate(rows, processor.operations_per_second);
  if (rows <= kBatchRows) return at_rate(rows, batch_rate);
  return std::lerp(at_rate(kBatchRows, batch_rate), at_rate(long_rows, processor.operations_per_second),
                   static_cast<double>(rows - kBatchRows) / static_cast<double>(long_rows - kBatchRows));
}

// By how many deviations the largest of so many normal variables exceeds their mean; within 0.1 up to 64.
double expected_lead(int count) { return count == 1 ? 0 : std::sqrt(2 * std::log(count)) - 0.62; }

// What a rank's experts of one layer have to do in a step.
struct ExpertWork {
  double reads = 0;
  double rows = 0;
};

// The all-reduce waits for the rank that the tokens happen to favour. With a part of each expert, none is.
ExpertWork expert_work(const ExpertCounts& experts, const Shard& shard, int64_t tokens) {
  const auto held = static_cast<double>(shard.experts_of(experts.count, experts.width).size());
  const double chosen = experts.part_chosen_by(static_cast<double>(tokens));
  const auto choices = static_cast<double>(tokens * experts.top_k);
  const double rows = choices * held / static_cast<double>(experts.count);
  const double lead = shard.deals_experts ? expected_lead(shard.count) : 0;
  const double row_variance = rows + (std::pow(kPopularityDeviation * rows, 2) / std::max(held, 1.0));
  return {std::min({(held * chosen) + (lead * std::sqrt(held * chosen * (1 - chosen))), held, choices}),
          std::min({rows + (lead * std::sqrt(row_variance)), held * static_cast<double>(tokens), choices})};
}

struct StepTime {
  double through = 0;        // all stages, one after another
  double slowest_stage = 0;  // which sets the pace when several steps are in flight
};

class ReplicaTimer {
 public:
  ReplicaTimer(const ModelDescription& model, const ClusterSpec& cluster, const Placer& placer,
               const Replica& replica, int first_seat, const Alternative& rated)
      : experts_(model.experts),
        row_bytes_(static_cast<double>(model.hidden_size * int64_t{sizeof(float)})),
        reduced_part_(rated.limits.is_reproducible || model.is_recurrent() ||
                              rated.limits.activations == DType::f32
                          ? 1
                          : 0.5),
        cluster_(cluster),
        placer_(placer),
        replica_(replica),
        first_seat_(first_seat),
        tp_(replica.division.tp()),
        is_paged_(rated.is_paged) {}

  bool has_tensor_groups_inside_nodes() const {
    for (int stage = 0; stage < replica_.division.pp(); ++stage) {
      if (!is_one_node(stage * tp_, tp_)) return false;
    }
    return true;
  }

  // `cached` counts the tokens of all contexts that decoding reads.
  StepTime time_step(int64_t tokens, int64_t sampled, int64_t cached = 0) const {
    StepTime time;
    for (int stage = 0; stage < replica_.division.pp(); ++stage) {
      const auto layers = static_cast<double>(replica_.division.stages[stage].layers.size());
      const double seconds = (layers * layer_seconds()) + cache_seconds(stage, cached) +
                             compute_seconds(stage, tokens, sampled) +
                             transfer_seconds(stage, tokens, sampled);
      time = {time.through + seconds, std::max(time.slowest_stage, seconds)};
    }
    return time;
  }

  // Tokens per second of the draft model, or 0 if there is none.
  double draft_rate() const {
    const std::optional<DraftFootprint>& draft = replica_.footprints.front().draft;
    if (!draft) return 0;
    const double arithmetic = static_cast<double>(draft->parameters) *
                              seconds_per_parameter(processor(0), 1, long_step_rows(cluster_.has_gpus));
    const double reading = static_cast<double>(draft->streamed_bytes) / processor(0).bytes_per_second;
    return 1 / ((static_cast<double>(draft->layers) * layer_seconds()) + std::max(arithmetic, reading));
  }

 private:
  double layer_seconds() const { return cluster_.has_gpus ? kGpuLayerSeconds : kCpuLayerSeconds; }
  const Processor& processor(int place) const { return placer_.processor_at(first_seat_ + place); }

  bool is_one_node(int first_place, int count) const {
    for (int place = first_place + 1; place < first_place + count; ++place) {
      if (processor(place).node != processor(first_place).node) return false;
    }
    return true;
  }

  const LinkSpeed& link_among(int first_place, int count) const {
    return is_one_node(first_place, count) ? cluster_.inside_node : cluster_.between_nodes;
  }

  bool is_last(int stage) const { return stage == replica_.division.pp() - 1; }

  // The model for CPUs has been held to measurements without this term.
  double cache_seconds(int stage, int64_t tokens) const {
    if (!cluster_.has_gpus) return 0;
    double slowest = 0;
    for (int place = stage * tp_; place < (stage + 1) * tp_; ++place) {
      const Footprint& held = replica_.footprints[place];
      const int64_t bytes =
          (held.page_bytes - (held.draft ? held.draft->page_bytes : 0)) * tokens / kPageTokens;
      slowest = std::max(slowest, static_cast<double>(bytes) / processor(place).bytes_per_second);
    }
    return slowest;
  }

  double expert_seconds(int place, int64_t tokens) const {
    const Footprint& held = replica_.footprints[place];
    if (held.expert_bytes == 0) return 0;
    const Shard shard = replica_.division.shard_of(place);
    const auto [reads, rows] = expert_work(experts_, shard, tokens);
    const auto count = static_cast<double>(shard.experts_of(experts_.count).size());
    const double rows_each = std::ceil(rows / reads);
    const double per_row =
        seconds_per_parameter(processor(place), std::llround(rows_each), long_step_rows(cluster_.has_gpus)) /
        rows_each;
    const double arithmetic = static_cast<double>(held.expert_parameters) / count * rows * per_row;
    const double bandwidth = processor(place).bytes_per_second;
    const double reading = static_cast<double>(held.expert_bytes) / count * reads / bandwidth;
    const double in_each_layer = (rows * kExpertRowPasses * row_bytes_ / bandwidth) +
                                 (cluster_.has_gpus ? 0 : reads * kCpuExpertSeconds);
    return std::max(arithmetic, reading) + (static_cast<double>(held.expert_layers) * in_each_layer);
  }

  double compute_seconds(int stage, int64_t tokens, int64_t sampled) const {
    const auto layers = static_cast<double>(replica_.division.stages[stage].layers.size());
    const double skipped_part = is_last(stage) ? (1 - kUnsampledPartOfLastLayer) / layers : 0;
    double slowest = 0;
    double paging = 0;
    for (int place = stage * tp_; place < (stage + 1) * tp_; ++place) {
      const Footprint& held = replica_.footprints[place];
      const auto seconds_of = [&](int64_t rows) {
        return seconds_per_parameter(processor(place), rows, long_step_rows(cluster_.has_gpus));
      };
      const double arithmetic = (static_cast<double>(held.layer_parameters) *
                                 std::lerp(seconds_of(tokens), seconds_of(sampled), skipped_part)) +
                                (static_cast<double>(held.head_parameters) * seconds_of(sampled));
      const double reading = static_cast<double>(held.streamed_bytes) / processor(place).bytes_per_second;
      const double in_experts = std::lerp(expert_seconds(place, tokens), expert_seconds(place, sampled),
                                          is_last(stage) ? 1 / layers : 0);
      slowest = std::max(slowest, std::max(arithmetic, reading) + in_experts);
      if (is_paged_) paging += static_cast<double>(held.mapped_bytes) / kDiskBytesPerSecond;
    }
    return slowest + paging;
  }

  // The first stage adds up the embedding's shards, and the others receive the residual stream.
  double transfer_seconds(int stage, int64_t tokens, int64_t sampled) const {
    const auto layers = static_cast<double>(replica_.division.stages[stage].layers.size());
    const double bytes = static_cast<double>(tokens) * row_bytes_;
    const double last_bytes = is_last(stage) ? static_cast<double>(sampled) * row_bytes_ : bytes;
    const double in_layers = (2 * (((layers - 1) * all_reduce_seconds(stage, reduced_part_ * bytes)) +
                                   all_reduce_seconds(stage, reduced_part_ * last_bytes))) +
                             gather_seconds(stage, tokens);
    if (stage == 0) return in_layers + all_reduce_seconds(stage, bytes);
    const LinkSpeed& link = link_among((stage - 1) * tp_, 2 * tp_);
    return in_layers + link.latency_seconds + (tp_ * bytes / link.bytes_per_second);
  }

  double gather_seconds(int stage, int64_t tokens) const {
    const Footprint& held = replica_.footprints[static_cast<size_t>(stage) * tp_];
    if (held.input_gathers == 0) return 0;
    const auto count = static_cast<double>(held.input_gathers);
    const auto bytes = static_cast<double>(tokens * held.gathered_inputs * int64_t{sizeof(float)});
    return count * all_reduce_seconds(stage, reduced_part_ * bytes / count);
  }

  // A tree's latency, and a ring's traffic.
  double all_reduce_seconds(int stage, double bytes) const {
    const LinkSpeed& link = link_among(stage * tp_, tp_);
    const auto depth = static_cast<double>(std::bit_width(static_cast<unsigned>(tp_ - 1)));
    return 2 * ((depth * link.latency_seconds) + (bytes * (tp_ - 1) / tp_ / link.bytes_per_second));
  }

  ExpertCounts experts_;
  double row_bytes_;
  double reduced_part_;  // of those, in a layer's all-reduces
  const ClusterSpec& cluster_;
  const Placer& placer_;
  const Replica& replica_;
  int first_seat_;
  int tp_;
  bool is_paged_;
};

Prediction predict_replica(const ReplicaTimer& timer, int stages, const Limits& limits,
                           const TypicalRequest& request, int64_t max_sequences) {
  const int64_t chunks = ceil_div(request.prompt_tokens, limits.max_prompt_tokens(request.prompt_tokens));
  const StepTime chunk = timer.time_step(ceil_div(request.prompt_tokens, chunks), 1);

  const int64_t held = limits.kv_pages * kPageTokens / (request.prompt_tokens + request.decode_tokens);
  const int64_t sequences = std::clamp<int64_t>(held, 1, max_sequences);
  const int64_t rows = ceil_div(sequences, stages);
  const int64_t context = request.prompt_tokens + (request.decode_tokens / 2);
  const StepTime batch = timer.time_step(rows, rows, rows * context);
  const double round_seconds =
      std::max(batch.through, static_cast<double>(ceil_div(sequences, rows)) * batch.slowest_stage);
  // Under load, short prompts share steps.
  const int64_t full_tokens = limits.max_prompt_tokens(sequences * request.prompt_tokens);
  const int64_t prompts = std::clamp<int64_t>(full_tokens / request.prompt_tokens, 1, sequences);
  const double prompt_seconds =
      prompts > 1 ? timer.time_step(prompts * request.prompt_tokens, prompts).slowest_stage /
                        static_cast<double>(prompts)
                  : static_cast<double>(chunks) * chunk.slowest_stage;
  const double seconds_per_request = prompt_seconds + (static_cast<double>(request.decode_tokens - 1) *
                                                       round_seconds / static_cast<double>(sequences));
  return {.first_token_seconds = chunk.through + (static_cast<double>(chunks - 1) * chunk.slowest_stage),
          .decode_rate = 1 / timer.time_step(1, 1, context).through,
          .throughput = static_cast<double>(request.decode_tokens) / seconds_per_request,
          .draft_rate = timer.draft_rate()};
}

}  // namespace

void predict_speed(const ModelDescription& model, const ClusterSpec& cluster, const Placer& placer,
                   const Placement& placement, const TypicalRequest& request, int64_t max_sequences,
                   Alternative& alternative) {
  const Layout& layout = placement.layout;
  Prediction& all = alternative.prediction;
  all = {.decode_rate = std::numeric_limits<double>::infinity()};
  for (int replica = 0; replica < layout.dp; ++replica) {
    const ReplicaTimer timer(model, cluster, placer, *placement.replicas[replica],
                             replica * layout.tp * layout.pp, alternative);
    const Prediction one = predict_replica(timer, layout.pp, alternative.limits, request, max_sequences);
    all = {std::max(all.first_token_seconds, one.first_token_seconds),
           std::min(all.decode_rate, one.decode_rate), all.throughput + one.throughput,
           replica == 0 ? one.draft_rate : std::min(all.draft_rate, one.draft_rate)};
    if (!timer.has_tensor_groups_inside_nodes()) alternative.has_tensor_groups_inside_nodes = false;
  }
}

}  // namespace shoal
