#include "apps/server/metrics.h"

#include <fmt/format.h>

#include "base/json.h"

namespace shoal::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP shoal_{0} {1}\n# TYPE shoal_{0} {2}\n", name, help, type);
}

std::string single(std::string_view name, auto value, std::string_view help) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("shoal_{} {}\n", name, value);
}

std::string render_ranks(const Job& job) {
  const std::vector<Pulse> pulses = job.pulses();
  std::string text;
  const auto add = [&](std::string_view name, std::string_view type, std::string_view help,
                       const auto& value_of) {
    text += heading(name, type, help);
    for (int rank = 0; rank < std::ssize(pulses); ++rank) {
      text += fmt::format("shoal_{}{{rank=\"{}\",host={}}} {}\n", name, rank,
                          as_json_string(job.host_of(rank)), value_of(pulses[rank]));
    }
  };
  const auto add_time = [&](std::string_view name, int64_t WorkTimes::* field, std::string_view help) {
    add(name, "counter", help,
        [&](const Pulse& pulse) { return static_cast<double>(pulse.times.*field) / 1e6; });
  };
  add("rank_up", "gauge", "Whether its heartbeats arrive.",
      [](const Pulse& pulse) { return pulse.is_late ? 0 : 1; });
  add_time("rank_compute_seconds_total", &WorkTimes::computing, "Spent on steps.");
  add_time("rank_wait_seconds_total", &WorkTimes::waiting, "Spent waiting for other ranks within steps.");
  add_time("rank_idle_seconds_total", &WorkTimes::idle, "Spent without a step.");
  return text;
}

}  // namespace

void Metrics::Histogram::observe(double seconds) {
  for (size_t i = 0; i < kBounds.size(); ++i) within[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::render(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  for (size_t i = 0; i < kBounds.size(); ++i) {
    text += fmt::format("shoal_{}_bucket{{le=\"{}\"}} {}\n", name, kBounds[i], within[i]);
  }
  return text + fmt::format("shoal_{0}_bucket{{le=\"+Inf\"}} {1}\nshoal_{0}_sum {2}\nshoal_{0}_count {1}\n",
                            name, count, sum);
}

void Metrics::add(Counter counter, int64_t amount) {
  const std::lock_guard lock(mutex_);
  counters_[static_cast<size_t>(counter)] += amount;
}

void Metrics::count_response(int status) {
  const std::lock_guard lock(mutex_);
  ++responses_[status];
}

void Metrics::observe_first_token(double seconds) {
  const std::lock_guard lock(mutex_);
  first_token_.observe(seconds);
}

void Metrics::observe_latency(double seconds) {
  const std::lock_guard lock(mutex_);
  latency_.observe(seconds);
}

void Metrics::set_load(const Coordinator::Load& load) {
  const std::lock_guard lock(mutex_);
  load_ = load;
}

std::string Metrics::render(const Job& job) const {
  const std::lock_guard lock(mutex_);
  const auto [prompt_tokens, cached_tokens, generated_tokens, answered, abandoned] = counters_;
  std::string text = single("num_requests_running", load_.running, "Sequences that hold pages.");
  text += single("num_requests_waiting", load_.waiting, "Sequences in the queue.");
  text += single("kv_cache_pages", page_count_, "Of all replicas.");
  text += single("kv_cache_pages_used", load_.used_pages, "Held by sequences.");
  text +=
      single("kv_cache_usage_perc", static_cast<double>(load_.used_pages) / static_cast<double>(page_count_),
             "The part that is held, from 0 to 1.");
  text += single("num_preemptions_total", load_.preemptions, "Sequences that had to give up their pages.");
  text += single("prompt_tokens_total", prompt_tokens, "Of finished sequences.");
  text += single("prompt_tokens_cached_total", cached_tokens, "Those that the prefix cache spared.");
  text += single("generation_tokens_total", generated_tokens, "Tokens generated.");
  text += single("request_success_total", answered, "Requests that the model answered in full.");
  text += single("request_abandoned_total", abandoned, "Requests whose client left.");
  text += first_token_.render("time_to_first_token_seconds", "From a request's arrival.");
  text += latency_.render("e2e_request_latency_seconds", "From a request's arrival to its answer.");
  text += heading("http_responses_total", "counter", "By status.");
  for (const auto& [status, count] : responses_) {
    text += fmt::format("shoal_http_responses_total{{code=\"{}\"}} {}\n", status, count);
  }
  return text + render_ranks(job);
}

}  // namespace shoal::server
