#include "device/cpu/kernels.h"

#include <hwy/targets.h>

#include <cmath>
#include <limits>

#include "device/cpu/simd/install.h"

#if HWY_ARCH_X86
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace shoal::cpu {
namespace {

std::vector<int64_t> vector_targets() {
  std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  std::erase_if(targets, [](int64_t target) { return target == HWY_SCALAR || target == HWY_EMU128; });
  return targets;
}

// Whether this CPU has dot products of bytes for the target's vectors.
bool has_dot([[maybe_unused]] int64_t target) {
#if HWY_ARCH_X86
  if (target == HWY_AVX3) return __builtin_cpu_supports("avx512vnni");
  std::array<unsigned, 4> registers = {};
  auto& [eax, ebx, ecx, edx] = registers;
  return target == HWY_AVX2 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 &&
         (eax & bit_AVXVNNI) != 0;
#elif HWY_ARCH_ARM_A64
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

// For Highway's current choice.
Kernels chosen_kernels(bool may_use_dot) {
  Kernels kernels = plain_kernels();
  const std::vector<int64_t> targets = vector_targets();
  if (targets.empty()) return kernels;
  kernels.instruction_set = targets.front() == HWY_AVX3 ? "AVX-512" : hwy::TargetName(targets.front());
  kernels.uses_dot = may_use_dot && has_dot(targets.front());
  if (kernels.uses_dot) kernels.instruction_set += HWY_ARCH_X86 ? "-VNNI" : "-DotProd";
  for (const auto install :
       {install_dot_matmul, install_fours_matmul, install_short_matmul, install_float_matmul,
        install_narrow_dense, install_narrow_bytes, install_lora, install_attention, install_wide_attention,
        install_short_attention, install_delta_rule, install_rows}) {
    install(kernels);
  }
  return kernels;
}

}  // namespace

ByteCodebook ByteCodebook::nearest_to(const Codebook& codebook) {
  ByteCodebook nearest;
  // Nothing requires 1.0 to become 127. Some other steps fit the 16 codebook values about twice as well.
  float least_error = std::numeric_limits<float>::infinity();
  for (int sixteenths = 96 * 16; sixteenths <= 127 * 16; ++sixteenths) {
    const float candidate = 16 / static_cast<float>(sixteenths);
    float error = 0;
    for (const float level : codebook) {
      const float miss = level - (std::rint(level / candidate) * candidate);
      error += miss * miss;
    }
    if (error < least_error) {
      least_error = error;
      nearest.step = candidate;
    }
  }
  for (size_t code = 0; code < codebook.size(); ++code) {
    nearest.integers[code] = static_cast<int8_t>(std::rint(codebook[code] / nearest.step));
  }
  return nearest;
}

void Kernels::gate(const Gating& gating, float* gates, float* values, int64_t count) const {
  const GateClamp clamp = gating.clamp;
  for (int64_t i = 0; i < count && clamp.is_present(); ++i) {
    gates[i] = clamp.of_gate(gates[i]);
    values[i] = clamp.of_value(values[i]);
  }
  activate(gating.activation, gates, values, values, count);
}

Kernels best_kernels() {
  Kernels kernels = chosen_kernels(/*may_use_dot=*/true);
  // Rounding to 8 bits would save such a matrix only microseconds.
  kernels.max_unrounded_weights = int64_t{1} << 16;
  return kernels;
}

std::vector<Kernels> all_vector_kernels() {
  std::vector<Kernels> all;
  for (const int64_t target : vector_targets()) {
    hwy::SetSupportedTargetsForTest(target);
    all.push_back(chosen_kernels(/*may_use_dot=*/true));
    if (all.back().uses_dot) all.push_back(chosen_kernels(/*may_use_dot=*/false));
  }
  hwy::SetSupportedTargetsForTest(0);
  return all;
}

}  // namespace shoal::cpu
