#include "models/cogwam/flow.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <span>

#include "base/dtype.h"

namespace shoal::cogwam {
namespace {

constexpr int64_t kRun = 16;

// Box and Muller's transform, pairing the halves of a run.
void make_normal(std::span<float> run) {
  for (int64_t i = 0; i < kRun / 2; ++i) {
    const float radius = std::sqrt(-2 * std::log(1 - run[i]));
    const float angle = 2 * std::numbers::pi_v<float> * run[i + (kRun / 2)];
    run[i] = radius * std::cos(angle);
    run[i + (kRun / 2)] = radius * std::sin(angle);
  }
}

}  // namespace

std::vector<float> normal_noise(uint64_t seed, int64_t count) {
  std::mt19937 twister(static_cast<uint32_t>(seed));
  const auto uniform = [&] { return static_cast<float>(twister() & 0xFFFFFF) * 0x1p-24F; };
  std::vector<float> noise(std::max(count, kRun));
  std::ranges::generate(noise, uniform);
  for (int64_t start = 0; start + kRun <= std::ssize(noise); start += kRun) {
    make_normal(std::span(noise).subspan(start));
  }
  if (noise.size() % kRun != 0) {
    std::ranges::generate(std::span(noise).last(kRun), uniform);
    make_normal(std::span(noise).last(kRun));
  }
  noise.resize(count);
  return noise;
}

FlowSchedule flow_schedule(const FlowConfig& flow, int64_t steps, Precision precision) {
  const auto noise_level = [&](int64_t step) {
    const double even = 1 - (static_cast<double>(step) / static_cast<double>(steps));
    return flow.shift * even / (1 + ((flow.shift - 1) * even));
  };
  const auto rounded = [&](double value) {
    const auto single = static_cast<float>(value);
    return precision == Precision::f32 ? single : bf16_to_float(float_to_bf16(single));
  };
  FlowSchedule schedule;
  for (int64_t step = 0; step < steps; ++step) {
    schedule.times.push_back(rounded(noise_level(step) * flow.time_scale));
    schedule.deltas.push_back(rounded(noise_level(step + 1) - noise_level(step)));
  }
  return schedule;
}

}  // namespace shoal::cogwam
