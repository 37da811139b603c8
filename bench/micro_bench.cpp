#include "micro_bench.h"

#include <array>

#include "cluster/resources.h"

namespace shoal::bench {
namespace {

class SilentReporter final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

}  // namespace

int run_program(int argc, char** argv,
                const std::function<void(Job&, const std::vector<std::string>&)>& run) {
  benchmark::Initialize(&argc, argv);
  return Job::run([&](Job& job) {
    run(job, {argv + 1, argv + argc});
    benchmark::Shutdown();
    return 0;
  });
}

void run_benchmarks(const Job& job) {
  SilentReporter silent;
  benchmark::RunSpecifiedBenchmarks(job.rank() == 0 ? nullptr : &silent);
}

int thread_count() { return thread_share(std::array{RankResources::of_this_process()}, 0); }

void report_rate(benchmark::State& state, const std::string& unit, double amount) {
  state.counters[unit] = benchmark::Counter(amount, benchmark::Counter::kIsIterationInvariantRate);
}

}  // namespace shoal::bench
