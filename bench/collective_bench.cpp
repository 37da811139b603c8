// mpirun -np N collective-bench [cpu|cuda]: what a step's exchanges cost, on the transport that a run would
// use.

#include "base/units.h"
#include "cluster/hardware.h"
#include "micro_bench.h"

namespace shoal::bench {
namespace {

constexpr int64_t kWidth = 8192;  // Molmo-72B's
constexpr int64_t kMaxRows = 256;

struct Exchanger {
  // Every rank makes as many calls, since all count the slowest one's time.
  void time(benchmark::State& state, int64_t bytes, const std::function<void()>& exchange) const {
    constexpr int kVolley = 10;
    for ([[maybe_unused]] auto iteration : state) {
      const Stopwatch clock;
      for (int call = 0; call < kVolley; ++call) exchange();
      device.finish();
      state.SetIterationTime(std::ranges::max(job.all_gather(clock.seconds())) / kVolley);
    }
    report_rate(state, "GB", static_cast<double>(bytes) / 1e9);
  }

  void all_reduce(benchmark::State& state, DType dtype) const {
    const Tensor values = {buffer.data(), state.range(0), kWidth, kWidth, dtype};
    time(state, values.rows * kWidth * size_of(dtype), [&] { group.all_reduce(values); });
  }

  // A rank's share of some rows, to all.
  void all_gather(benchmark::State& state) const {
    const int64_t bytes = state.range(0) * kWidth / group.size() * size_of(DType::f32);
    time(state, bytes * group.size(), [&] { group.all_gather(buffer.data(), bytes, buffer.data() + bytes); });
  }

  // Through all ranks as stages, and back to the first.
  void pipeline(benchmark::State& state) const {
    const int64_t bytes = state.range(0) * kWidth * size_of(DType::f32);
    const int rank = group.rank();
    time(state, bytes * group.size(), [&] {
      if (rank > 0) group.receive(buffer.data(), bytes, rank - 1);
      group.send(buffer.data(), bytes, (rank + 1) % group.size());
      if (rank == 0) group.receive(buffer.data(), bytes, group.size() - 1);
    });
  }

  Job& job;
  Device& device;
  Communicator& group;
  const Memory& buffer;
};

void run(Job& job, const std::vector<std::string>& words) {
  const std::string choice = words.empty() ? "cpu" : words.front();
  job.on_rank_zero([&] {
    if (job.size() < 2 || words.size() > 1 || (choice != "cpu" && choice != "cuda")) {
      fail("usage: mpirun -np N collective-bench [cpu|cuda], with N from 2");
    }
  });
  const Hardware hardware =
      Hardware::choose(job, {.device = choice == "cpu" ? DeviceChoice::cpu : DeviceChoice::cuda});
  constexpr int64_t kBytes = kMaxRows * kWidth * size_of(DType::f64);
  const std::unique_ptr<Device> device =
      hardware.backend->make_device({.scratch_bytes = kBytes, .planned_bytes = 2 * kBytes});
  const Memory buffer = device->allocate(kBytes);
  device->zero(Tensor::of(buffer.data<float>(), 1, kBytes / size_of(DType::f32)));
  const std::unique_ptr<Communicator> group = hardware.backend->connect(job.split(0));
  const Exchanger exchanger = {job, *device, *group, buffer};

  const auto add_sizes = [](const char* name, const std::function<void(benchmark::State&)>& time) {
    constexpr int kIterations = 20;  // fixed, or ranks might disagree on it
    benchmark::RegisterBenchmark(name, time)
        ->UseManualTime()
        ->Iterations(kIterations)
        ->Unit(benchmark::kMicrosecond)
        ->ArgName("rows")
        ->Arg(1)
        ->Arg(16)
        ->Arg(kMaxRows);
  };
  add_sizes("all_reduce", [&](benchmark::State& state) { exchanger.all_reduce(state, DType::f32); });
  add_sizes("exact_all_reduce", [&](benchmark::State& state) { exchanger.all_reduce(state, DType::f64); });
  add_sizes("all_gather", [&](benchmark::State& state) { exchanger.all_gather(state); });
  add_sizes("pipeline", [&](benchmark::State& state) { exchanger.pipeline(state); });
  run_benchmarks(job);
}

}  // namespace
}  // namespace shoal::bench

int main(int argc, char** argv) { return shoal::bench::run_program(argc, argv, shoal::bench::run); }
