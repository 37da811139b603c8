#include "device/cpu/kernels.h"

#include <hwy/targets.h>

#include <cmath>
#include <limits>

#include "device/cpu/simd/install.h"

namespace shoal::cpu {
namespace {

std::vector<int64_t> vector_targets() {
  std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  std::erase_if(targets, [](int64_t target) { return target == HWY_SCALAR || target == HWY_EMU128; });
  return targets;
}

// Highway's own target for VNNI is of no use: Debian's version compiles it to encodings that Ice Lake and Zen
// 4 lack.
bool has_vnni() {
#if HWY_ARCH_X86
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

// For Highway's current choice.
Kernels chosen_kernels(bool may_use_vnni) {
  Kernels kernels = plain_kernels();
  const std::vector<int64_t> targets = vector_targets();
  if (targets.empty()) return kernels;
  kernels.instruction_set = targets.front() == HWY_AVX3 ? "AVX-512" : hwy::TargetName(targets.front());
  kernels.uses_vnni = may_use_vnni && targets.front() == HWY_AVX3;
  if (kernels.uses_vnni) kernels.instruction_set += "-VNNI";
  for (const auto install :
       {install_narrow_quantized, install_batch_quantized, install_narrow_dense, install_wide,
        install_attention, install_wide_attention, install_delta_rule, install_rows}) {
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

Kernels best_kernels() { return chosen_kernels(has_vnni()); }

std::vector<Kernels> all_vector_kernels() {
  std::vector<Kernels> all;
  for (const int64_t target : vector_targets()) {
    hwy::SetSupportedTargetsForTest(target);
    all.push_back(best_kernels());
    if (all.back().uses_vnni) all.push_back(chosen_kernels(/*may_use_vnni=*/false));
  }
  hwy::SetSupportedTargetsForTest(0);
  return all;
}

}  // namespace shoal::cpu
