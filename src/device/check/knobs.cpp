#include "device/check/knobs.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/units.h"

namespace shoal::check {
namespace {

// A smaller matrix takes as long as its launch, whatever the kernel.
constexpr int64_t kLeastTunedWeights = 1 << 19;

bool is_large(const MatmulUse& use) { return use.input.cols * use.output.cols >= kLeastTunedWeights; }

std::string variant_name(const MatmulVariant& variant, int64_t tokens) {
  if (variant.kernel == MatmulVariant::vector) return "vector";
  if (variant.kernel == MatmulVariant::expanded) return "dequantized";
  if (variant.kernel == MatmulVariant::many) return "many";
  if (tokens > kMaxFusedTokens) return "fused";
  return fmt::format("{} x{}", variant.kernel == MatmulVariant::few ? "few" : "pipelined", variant.waves);
}

std::vector<MatmulVariant> variants_for(int64_t tokens, const GpuDevice& gpu) {
  const bool has_many = gpu.offers(FastPath::multiply_many);
  std::vector<MatmulVariant> variants = {MatmulVariant::usual(tokens, has_many)};
  const auto add = [&](const MatmulVariant& variant) {
    if (variant != variants.front()) variants.push_back(variant);
  };
  if (!has_many || tokens <= kMaxFusedTokens) add({MatmulVariant::few});
  if (has_many && tokens > 1) add({MatmulVariant::many});
  if (tokens >= kMaxFusedTokens) add({MatmulVariant::expanded});
  if (tokens > kMaxFusedTokens) return variants;
  for (const int waves : {2, 4}) add({MatmulVariant::few, waves});
  for (const int waves : {1, 2, 4}) {
    if (gpu.offers(FastPath::pipelined_weights)) add({MatmulVariant::pipelined, waves});
  }
  return variants;
}

// A class is timed at its most tokens, where a fused kernel is weakest.
Knob matmul_knob(const MatmulUse& use, int64_t tokens, const GpuDevice& gpu) {
  Knob knob = {.name = fmt::format("{} x {}, {}", use.output.cols, use.input.cols, counted(tokens, "token")),
               .probes = {use.probe(tokens)},
               .has_own_kernels = tokens <= kMaxFusedTokens};
  for (const MatmulVariant& variant : variants_for(tokens, gpu)) {
    const std::array key = {use.output.cols, use.input.cols, tokens};
    knob.options.push_back(
        {variant_name(variant, tokens), [=](KernelChoices& choices) { choices.matmuls[key] = variant; }});
  }
  return knob;
}

Knob attention_knob(const AttentionUse& use) {
  Knob knob = {.name = fmt::format("splits of attention, {} over {} heads of {}", use.heads.query_count,
                                   use.heads.kv_count, use.heads.size),
               .probes = {use.decode_probe(1000), use.decode_probe(4000)}};
  for (int splits = kMaxAttentionSplits; splits >= 8; splits /= 2) {
    knob.options.push_back(
        {std::to_string(splits), [=](KernelChoices& choices) { choices.max_attention_splits = splits; }});
  }
  return knob;
}

Knob launch_knob(const std::vector<MatmulUse>& uses) {
  Knob knob = {.name = fmt::format("dependent launch, from {} x {}", uses.front().output.cols,
                                   uses.front().input.cols)};
  for (const bool is_on : {false, true}) {
    knob.options.push_back(
        {is_on ? "on" : "off", [=](KernelChoices& choices) { choices.launches_early = is_on; }});
  }
  for (const MatmulUse& use : uses) knob.probes.push_back(use.probe(1));
  return knob;
}

}  // namespace

std::vector<Knob> knobs_of(const Survey& survey, const GpuDevice& gpu) {
  if (gpu.activation_dtype() != DType::bf16 || std::ranges::none_of(survey.matmuls(), is_large)) return {};
  std::vector<MatmulUse> fused;
  std::set<std::pair<int64_t, int64_t>> shapes;
  for (const MatmulUse& use : survey.matmuls()) {
    if (use.can_be_fused() && is_large(use) && shapes.emplace(use.output.cols, use.input.cols).second) {
      fused.push_back(use);
    }
  }
  // Those for decoding come first, in case the time runs out.
  std::vector<Knob> knobs;
  knobs.reserve(fused.size());
  for (const MatmulUse& use : fused) knobs.push_back(matmul_knob(use, 1, gpu));
  if (!fused.empty() && gpu.offers(FastPath::dependent_launch)) knobs.push_back(launch_knob(fused));
  if (!survey.cached_attentions().empty()) knobs.push_back(attention_knob(survey.cached_attentions().back()));
  for (size_t i = 1; i < kTokenClasses.size(); ++i) {
    for (const MatmulUse& use : fused) {
      if (use.max_tokens > kTokenClasses.at(i - 1)) {
        knobs.push_back(matmul_knob(use, kTokenClasses.at(i), gpu));
      }
    }
  }
  return knobs;
}

}  // namespace shoal::check
