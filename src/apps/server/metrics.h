#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "cluster/job.h"
#include "engine/coordinator.h"

namespace shoal::server {

// What /metrics reports. Any thread may use it.
class Metrics {
 public:
  enum class Counter : uint8_t { prompt_tokens, cached_tokens, generated_tokens, answered, abandoned };

  explicit Metrics(int64_t page_count) : page_count_(page_count) {}

  void add(Counter counter, int64_t amount = 1);
  void count_response(int status);
  void observe_first_token(double seconds);
  void observe_latency(double seconds);
  void set_load(const Coordinator::Load& load);

  // In Prometheus' text format.
  std::string render(const Job& job) const;

 private:
  struct Histogram {
    static constexpr std::array kBounds = {0.01, 0.025, 0.05, 0.1,  0.25,  0.5,   1.0,  2.5,
                                           5.0,  10.0,  30.0, 60.0, 120.0, 300.0, 900.0};

    void observe(double seconds);
    std::string render(std::string_view name, std::string_view help) const;

    std::array<int64_t, kBounds.size()> within = {};  // each bound
    int64_t count = 0;
    double sum = 0;
  };

  int64_t page_count_;
  mutable std::mutex mutex_;
  std::array<int64_t, 5> counters_ = {};
  std::map<int, int64_t> responses_;  // by status
  Histogram first_token_;
  Histogram latency_;
  Coordinator::Load load_;
};

}  // namespace shoal::server
