#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "apps/bench/result_files.h"
#include "apps/bench/results.h"
#include "apps/cli/commands.h"
#include "apps/cli/rank_stats.h"
#include "apps/cli/request_source.h"
#include "apps/cli/table.h"
#include "base/log.h"
#include "base/units.h"
#include "cluster/speeds.h"

namespace shoal::cli {
namespace {

// Each is tried, so that a bad one stops the run before the load.
std::vector<Request> read_bench_requests(const Bench& command, const Frontend& frontend,
                                         const GenerationOptions& defaults) {
  const std::unique_ptr<RequestSource> source =
      RequestSource::of_lines(command.input, RequestSource::LineFormat::of_text(defaults));
  std::vector<Request> requests;
  while (!source->is_at_end()) {
    std::optional<RequestSource::Entry> entry = source->next(std::chrono::seconds(1));
    if (!entry) continue;
    if (entry->error) throw InputError(*entry->error);
    blaming(entry->place, [&] { frontend.prepare(entry->request); });
    requests.insert(requests.end(), entry->sample_count, entry->request);
  }
  if (requests.empty()) fail("{}: holds no request", command.input);
  return requests;
}

// It lives on rank 0.
class Benchmark {
 public:
  Benchmark(const Bench& command, const Session& session)
      : command_(command), frontend_(session.frontend()), generation_(command.generation) {
    if (frontend_.policy() != nullptr) {
      fail("{}: is a robot's policy, which `bench` does not time", command.engine.model);
    }
    validate_defaults(generation_);
    prefer_greedy(generation_);
    for (const std::string& path : command.outputs) timing::check_results_path(path);
    if (command.input.empty()) {
      add_random_cases(session.plan().limits.max_model_len);
      return;
    }
    file_requests_ = read_bench_requests(command, frontend_, generation_);
    for (const int64_t batch_size : command.batch_sizes) cases_.push_back({.batch_size = batch_size});
  }

  const std::vector<timing::Case>& cases() const { return cases_; }

  // Cases take turns, because a machine's speed drifts.
  void run(Coordinator& coordinator) {
    for (int64_t round = -command_.warm_ups; round < command_.rounds; ++round) {
      for (timing::Case& timed : cases_) {
        show_status(round < 0 ? "warming up" : fmt::format("round {} of {}", round + 1, command_.rounds));
        timing::Round result =
            timing::run_round(requests_of(timed), timed.batch_size, frontend_, coordinator);
        if (round >= 0) timed.rounds.push_back(std::move(result));
      }
    }
    show_status("");
  }

 private:
  void add_random_cases(int64_t context) {
    for (const int64_t input_len : command_.input_lens) {
      for (const int64_t output_len : command_.output_lens) {
        if (input_len + output_len > context) {
          fail("--input-len {} and --output-len {} exceed a context of {} tokens", input_len, output_len,
               context);
        }
        for (const int64_t batch_size : command_.batch_sizes) {
          cases_.push_back({input_len, output_len, batch_size});
        }
      }
    }
  }

  std::vector<Request> requests_of(const timing::Case& timed) const {
    if (!timed.input_len || !timed.output_len) return file_requests_;
    return timing::random_requests(timed.batch_size, *timed.input_len, *timed.output_len, generation_);
  }

  const Bench& command_;
  const Frontend& frontend_;
  GenerationOptions generation_;
  std::vector<Request> file_requests_;
  std::vector<timing::Case> cases_;
};

std::string bench_cell(const OrderedJson& figure, double factor = 1) {
  if (figure.is_number_integer()) return figure.dump();
  return figure.is_null() || std::isnan(figure.get<double>()) ? "-"
                                                              : three_digits(factor * figure.get<double>());
}

std::string list_cases(const OrderedJson& cases) {
  const auto percentiles = [](const OrderedJson& seconds, double factor) {
    return fmt::format("{} / {} / {}", bench_cell(seconds["p50"], factor), bench_cell(seconds["p90"], factor),
                       bench_cell(seconds["p99"], factor));
  };
  Table table = {
      {"prompt", "completion", "batch", "prefill", "decode", "bandwidth", "first token, s", "next token, ms",
       "request, s"},
      {"", "", "", "tok/s", "tok/s", "reached, %", "p50 / p90 / p99", "p50 / p90 / p99", "p50 / p90 / p99"}};
  for (const OrderedJson& it : cases) {
    table.push_back({bench_cell(it["input_len"]), bench_cell(it["output_len"]), bench_cell(it["batch_size"]),
                     bench_cell(it["prefill_tokens_per_second"]), bench_cell(it["decode_tokens_per_second"]),
                     bench_cell(it["bandwidth_share"], 100), percentiles(it["first_token_seconds"], 1),
                     percentiles(it["token_gap_seconds"], 1000), percentiles(it["request_seconds"], 1)});
  }
  return format_table(table);
}

std::string list_rank_costs(const OrderedJson& ranks, bool has_gpus) {
  Table table = {{"rank", "host", "threads", "load, s", "weights", has_gpus ? "GPU memory" : "peak memory",
                  "bandwidth, GB/s"}};
  for (const OrderedJson& it : ranks) {
    table.push_back({bench_cell(it["rank"]), it["host"], bench_cell(it["threads"]),
                     bench_cell(it["load_seconds"]), format_bytes(it["planned_weight_bytes"]),
                     format_bytes(it[has_gpus ? "gpu_bytes" : "peak_resident_bytes"]),
                     bench_cell(it["memory_gb_per_s"])});
  }
  return format_table(table);
}

// Empty for a model without experts.
std::string list_expert_loads(const OrderedJson& results) {
  if (!results.contains("expert_imbalance")) return "";
  Table table = {{"rank", "rows through experts", "experts read"}};
  for (const OrderedJson& it : results["ranks"]) {
    table.push_back({bench_cell(it["rank"]), bench_cell(it["expert_rows"]), bench_cell(it["expert_reads"])});
  }
  return fmt::format("\n{}\nThe busiest rank's experts had {:.2f} times the mean load of its group.\n",
                     format_table(table), results["expert_imbalance"].get<double>());
}

}  // namespace

int Bench::run(Job& job) const {
  EngineOptions options = engine;
  // Or else part of a batch would wait for the rest.
  if (const int64_t largest = std::ranges::max(batch_sizes);
      !options.max_num_seqs && largest > kSequencesPerStage) {
    options.max_num_seqs = largest;
  }
  Session session(job, options);
  std::unique_ptr<Benchmark> benchmark;
  job.on_rank_zero([&] { benchmark = std::make_unique<Benchmark>(*this, session); });
  session.run([&](Coordinator& coordinator) { benchmark->run(coordinator); });
  // In this order, so that the probe's memory is not counted.
  const OrderedJson ranks = describe_ranks(job, session);
  const std::vector<double> bandwidths = measure_bandwidth(job, session.hardware());

  job.on_rank_zero([&] {
    const OrderedJson results = timing::describe_results(session, benchmark->cases(), ranks, bandwidths);
    File::standard_output().write(json ? to_text(results, 2) + "\n"
                                       : fmt::format("Medians and percentiles of {}:\n\n{}\n{}",
                                                     counted(rounds, "round"), list_cases(results["cases"]),
                                                     list_rank_costs(results["ranks"], session.has_gpus()) +
                                                         list_expert_loads(results)));
    if (results["oversubscribed"]) {
      log_warning("ranks or threads share a core or a GPU, so these figures say nothing about scaling");
    }
    for (const std::string& path : outputs) timing::write_results(results, path);
  });
  return 0;
}

}  // namespace shoal::cli
