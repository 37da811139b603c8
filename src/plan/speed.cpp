#include "plan/speed.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/step.h"

namespace shoal {
namespace {

constexpr double kLayerOverheadSeconds = 20e-6;  // starting a layer's kernels or threads
constexpr double kDiskBytesPerSecond = 1e9;

struct StepTime {
  double through = 0;        // all stages, one after another
  double slowest_stage = 0;  // which sets the pace when several steps are in flight
};

class ReplicaTimer {
 public:
  ReplicaTimer(const ModelDescription& model, const Cluster& cluster, const Placer& placer,
               const Replica& replica, int first_seat, bool is_paged)
      : row_bytes_(static_cast<double>(model.hidden_size * int64_t{sizeof(float)})),
        cluster_(cluster),
        placer_(placer),
        replica_(replica),
        first_seat_(first_seat),
        tp_(replica.division.tp()),
        is_paged_(is_paged) {}

  bool has_tensor_groups_inside_nodes() const {
    for (int stage = 0; stage < replica_.division.pp(); ++stage) {
      if (!is_one_node(stage * tp_, tp_)) return false;
    }
    return true;
  }

  StepTime time_step(int64_t tokens, int64_t sampled) const {
    StepTime time;
    const double bytes = static_cast<double>(tokens) * row_bytes_;
    for (int stage = 0; stage < replica_.division.pp(); ++stage) {
      const auto layers = static_cast<double>(replica_.division.stages[stage].layers.size());
      double seconds = compute_seconds(stage, tokens, sampled) +
                       (layers * (kLayerOverheadSeconds + (2 * all_reduce_seconds(stage, bytes))));
      if (stage > 0) {
        const LinkSpeed& link = link_among((stage - 1) * tp_, 2 * tp_);
        seconds += link.latency_seconds + (tp_ * bytes / link.bytes_per_second);
      }
      time = {time.through + seconds, std::max(time.slowest_stage, seconds)};
    }
    return time;
  }

 private:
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

  double compute_seconds(int stage, int64_t tokens, int64_t sampled) const {
    double slowest = 0;
    double paging = 0;
    for (int place = stage * tp_; place < (stage + 1) * tp_; ++place) {
      const Footprint& held = replica_.footprints[place];
      const auto operations =
          static_cast<double>(2 * ((tokens * held.layer_parameters) + (sampled * held.head_parameters)));
      slowest =
          std::max({slowest, static_cast<double>(held.streamed_bytes) / processor(place).bytes_per_second,
                    operations / processor(place).operations_per_second});
      if (is_paged_) paging += static_cast<double>(held.mapped_bytes) / kDiskBytesPerSecond;
    }
    return slowest + paging;
  }

  // A tree's latency, and a ring's traffic.
  double all_reduce_seconds(int stage, double bytes) const {
    const LinkSpeed& link = link_among(stage * tp_, tp_);
    const auto depth = static_cast<double>(std::bit_width(static_cast<unsigned>(tp_ - 1)));
    return 2 * ((depth * link.latency_seconds) + (bytes * (tp_ - 1) / tp_ / link.bytes_per_second));
  }

  double row_bytes_;
  const Cluster& cluster_;
  const Placer& placer_;
  const Replica& replica_;
  int first_seat_;
  int tp_;
  bool is_paged_;
};

Prediction predict_replica(const ReplicaTimer& timer, int stages, const Limits& limits,
                           const TypicalRequest& request, int64_t max_sequences) {
  const int64_t chunks = ceil_div(request.prompt_tokens, limits.max_step_tokens);
  const StepTime chunk = timer.time_step(ceil_div(request.prompt_tokens, chunks), 1);

  const int64_t held = limits.kv_pages * kPageTokens / (request.prompt_tokens + request.reply_tokens);
  const int64_t sequences = std::clamp<int64_t>(held, 1, max_sequences);
  const int64_t rows = ceil_div(sequences, stages);
  const StepTime batch = timer.time_step(rows, rows);
  const double round_seconds =
      std::max(batch.through, static_cast<double>(ceil_div(sequences, rows)) * batch.slowest_stage);
  const double seconds_per_request =
      (static_cast<double>(chunks) * chunk.slowest_stage) +
      (static_cast<double>(request.reply_tokens) * round_seconds / static_cast<double>(sequences));
  return {.first_token_seconds = chunk.through + (static_cast<double>(chunks - 1) * chunk.slowest_stage),
          .decode_rate = 1 / timer.time_step(1, 1).through,
          .throughput = static_cast<double>(request.reply_tokens) / seconds_per_request};
}

}  // namespace

void predict_speed(const ModelDescription& model, const Cluster& cluster, const Placer& placer,
                   const Placement& placement, const TypicalRequest& request, int64_t max_sequences,
                   Alternative& alternative) {
  const Layout& layout = placement.layout;
  Prediction& all = alternative.prediction;
  all = {.decode_rate = std::numeric_limits<double>::infinity()};
  for (int replica = 0; replica < layout.dp; ++replica) {
    const ReplicaTimer timer(model, cluster, placer, *placement.replicas[replica],
                             replica * layout.tp * layout.pp, alternative.is_paged);
    const Prediction one = predict_replica(timer, layout.pp, alternative.limits, request, max_sequences);
    all = {std::max(all.first_token_seconds, one.first_token_seconds),
           std::min(all.decode_rate, one.decode_rate), all.throughput + one.throughput};
    if (!timer.has_tensor_groups_inside_nodes()) alternative.has_tensor_groups_inside_nodes = false;
  }
}

}  // namespace shoal
