#include "layers/rotary.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shoal {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Every scaling slows each frequency by `factor` to some degree: `slowed(i, frequency)`, from 0 to 1.
template <typename Slowed>
RotarySpec blend(int64_t head_size, double theta, double factor, Slowed slowed) {
  RotarySpec spec;
  for (int64_t pair = 0; pair < head_size / 2; ++pair) {
    const auto i = static_cast<double>(pair);
    const double frequency = std::pow(theta, -2 * i / static_cast<double>(head_size));
    const double degree = std::clamp<double>(slowed(i, frequency), 0, 1);
    spec.frequencies.push_back(static_cast<float>(std::lerp(frequency, frequency / factor, degree)));
  }
  return spec;
}

RotarySpec llama3(int64_t head_size, double theta, const JsonObject& scaling, double trained_length) {
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  return blend(head_size, theta, scaling.positive("factor"), [&](double /*i*/, double frequency) {
    const double turns = trained_length * frequency / kTurn;
    if (turns >= high) return 0.0;
    return turns <= low ? 1.0 : (high - turns) / (high - low);
  });
}

RotarySpec yarn(int64_t head_size, double theta, const JsonObject& scaling, double trained_length,
                double factor) {
  const auto size = static_cast<double>(head_size);
  const auto pair_with_turns = [&](double turns) {
    return size * std::log(trained_length / (kTurn * turns)) / (2 * std::log(theta));
  };
  double low = pair_with_turns(scaling.positive("beta_fast", 32));
  double high = pair_with_turns(scaling.positive("beta_slow", 1));
  if (scaling.get("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, size - 1);
  if (high == low) high += 0.001;
  RotarySpec spec = blend(head_size, theta, factor,
                          [&](double i, double /*frequency*/) { return (i - low) / (high - low); });

  const auto gain = [&](double strength) { return factor > 1 ? 1 + (0.1 * strength * std::log(factor)) : 1; };
  const double strength = scaling.get("mscale", 0.0);
  const double all_strength = scaling.get("mscale_all_dim", 0.0);
  const double amplitude = strength != 0 && all_strength != 0 ? gain(strength) / gain(all_strength) : gain(1);
  spec.amplitude = static_cast<float>(scaling.positive("attention_factor", amplitude));
  return spec;
}

RotarySpec linear(int64_t head_size, double theta, double factor) {
  return blend(head_size, theta, factor, [](double /*i*/, double /*frequency*/) { return 1.0; });
}

}  // namespace

RotarySpec plain_rotary(int64_t head_size, double theta) { return linear(head_size, theta, 1); }

RotarySpec grid_rotary(int64_t head_size, double theta) {
  RotarySpec spec;
  for (const int32_t axis : {1, 2}) {
    for (const float frequency : plain_rotary(head_size / 2, theta).frequencies) {
      spec.frequencies.push_back(frequency);
      spec.axes.push_back(axis);
    }
  }
  return spec;
}

RotarySpec scaled_rotary(int64_t head_size, double theta, const JsonObject& scaling, int64_t max_positions) {
  const std::string_view key = scaling.has("rope_type") ? "rope_type" : "type";
  const auto kind = scaling.get<std::string>(key, "default");
  const auto length = static_cast<double>(max_positions);
  const double trained_length = scaling.positive("original_max_position_embeddings", length);
  if (kind == "default") return plain_rotary(head_size, theta);
  if (kind == "linear") return linear(head_size, theta, scaling.positive("factor"));
  if (kind == "llama3") return llama3(head_size, theta, scaling, trained_length);
  if (kind == "yarn") {
    return yarn(head_size, theta, scaling, trained_length,
                scaling.positive("factor", length / trained_length));
  }
  scaling.reject(key,
                 fmt::format("is {}, which is not supported (default, linear, llama3 and yarn are)", kind));
}

}  // namespace shoal
