#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <string>
#include <vector>

#include "cluster/job.h"

// What the programs on Google Benchmark share.

namespace shoal::bench {

// The body of `main`. `run` gets the words that are none of the library's flags.
int run_program(int argc, char** argv, const std::function<void(Job&, const std::vector<std::string>&)>& run);

// Runs those that were added, on every rank. Only rank 0 reports.
void run_benchmarks(const Job& job);

// For the CPUs of the affinity mask.
int thread_count();

// Reports so much of `unit` per iteration as a rate.
void report_rate(benchmark::State& state, const std::string& unit, double amount);

template <typename... Arguments>
benchmark::internal::Benchmark* add(const std::string& name, const Arguments&... arguments) {
  return benchmark::RegisterBenchmark(name.c_str(), arguments...)
      ->UseRealTime()
      ->Unit(benchmark::kMillisecond);
}

}  // namespace shoal::bench
