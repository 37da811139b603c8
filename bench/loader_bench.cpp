// loader-bench MODEL: opening a checkpoint and slicing it for one rank, from the page cache. bench/cluster.py
// loads from a cold disk.

#include "engine/opened_model.h"
#include "micro_bench.h"

namespace shoal::bench {
namespace {

void open_model(benchmark::State& state, const EngineOptions& options) {
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(OpenedModel(options).storage.size());
}

// The last rank's matrices, which are mapped or copied.
void slice(benchmark::State& state, const EngineOptions& options) {
  const OpenedModel opened(options);
  const auto tp = static_cast<int>(state.range(0));
  RankPlan rank;
  rank.stage = {{0, opened.model->description().layer_count()}, true, true};
  rank.shard = {tp - 1, tp};
  const RankShard share = opened.share_of(rank);
  int64_t bytes = 0;
  for ([[maybe_unused]] auto iteration : state) {
    const std::unique_ptr<const SliceSource> source =
        open_slices(opened.checkpoint, share, 0, thread_count());
    bytes = 0;
    for (TensorId id = 0; id < std::ssize(share.table); ++id) {
      if (share.holds(id) && !share.table[id].is_held_as_floats()) bytes += source->matrix(id).bytes();
    }
  }
  report_rate(state, "GB", static_cast<double>(bytes) / 1e9);
}

void run(Job& job, const std::vector<std::string>& words) {
  if (words.size() != 1) fail("usage: loader-bench MODEL");
  const EngineOptions options = {.model = words.front()};
  add("open", open_model, options);
  add("slice", slice, options)->ArgName("tp")->Arg(1)->Arg(2)->Arg(8);
  add("slice_as_nf4", slice, EngineOptions{.model = options.model, .quantize = QuantType::nf4})
      ->ArgName("tp")
      ->Arg(1);
  run_benchmarks(job);
}

}  // namespace
}  // namespace shoal::bench

int main(int argc, char** argv) { return shoal::bench::run_program(argc, argv, shoal::bench::run); }
