#include "layers/rotary.h"

#include <fmt/format.h>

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

RotarySpec scale_by_wavelength(int64_t head_size, double theta, const JsonObject& scaling,
                               double trained_length) {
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

// Only the fastest pairs turn.
RotarySpec proportional(int64_t head_size, const RopeSettings& rope) {
  RotarySpec spec = linear(head_size, rope.theta, rope.block.positive("factor", 1));
  const auto turning =
      static_cast<int64_t>(std::min(rope.rotated_part, 1.0) * static_cast<double>(head_size) / 2);
  std::fill(spec.frequencies.begin() + turning, spec.frequencies.end(), 0);
  return spec;
}

std::vector<float> slowed_by(const JsonObject& block, std::string_view key, std::vector<float> frequencies) {
  const std::vector<double> factors = block.list<double>(key);
  if (factors.size() != frequencies.size() || std::ranges::min(factors) <= 0) {
    block.reject(key, fmt::format("must be {} positive numbers for longrope", frequencies.size()));
  }
  for (size_t i = 0; i < factors.size(); ++i) frequencies[i] /= static_cast<float>(factors[i]);
  return frequencies;
}

RotarySpec long_rope(int64_t head_size, const RopeSettings& rope) {
  const std::vector<float> plain = linear(head_size, rope.theta, 1).frequencies;
  const double gain =
      std::sqrt(1 + (std::log(std::max(rope.stretch(), 1.0)) / std::log(rope.trained_length)));
  return {.frequencies = slowed_by(rope.block, "short_factor", plain),
          .amplitude = static_cast<float>(rope.block.positive("attention_factor", gain)),
          .long_frequencies = slowed_by(rope.block, "long_factor", plain),
          .short_context = std::llround(rope.trained_length)};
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

RotarySpec scaled_rotary(int64_t head_size, const RopeSettings& rope) {
  const std::string kind = rope.kind();
  const JsonObject& block = rope.block;
  // Dynamic scaling sets in only beyond max_position_embeddings, where the context ends.
  if (kind == "default" || kind == "mrope" || kind == "dynamic") return plain_rotary(head_size, rope.theta);
  if (kind == "linear") return linear(head_size, rope.theta, block.positive("factor"));
  if (kind == "llama3") return scale_by_wavelength(head_size, rope.theta, block, rope.trained_length);
  if (kind == "yarn") return yarn(head_size, rope.theta, block, rope.trained_length, rope.stretch());
  if (kind == "longrope") return long_rope(head_size, rope);
  if (kind == "proportional") return proportional(head_size, rope);
  block.reject(
      rope.kind_key(),
      fmt::format("is {}, which is not supported (default, linear, dynamic, llama3, yarn, longrope and "
                  "proportional are)",
                  kind));
}

double RopeSettings::stretch() const {
  return block.positive("factor", static_cast<double>(max_position_embeddings) / trained_length);
}

int64_t RopeSettings::context() const {
  constexpr double kLongestContext = 1 << 30;
  const double stretched = kind() == "yarn" ? std::min(stretch() * trained_length, kLongestContext) : 0;
  return std::max<int64_t>(max_position_embeddings, std::llround(stretched));
}

}  // namespace shoal
