#pragma once

#include "device/cpu/linear.h"
#include "device/lora.h"

namespace shoal::cpu {

void lora_shrink(Context& context, const LoraTable& table, const RowAdapters& adapters, int64_t segment,
                 Tensor input, Tensor inner);
void lora_expand(const Context& context, const LoraTable& table, const RowAdapters& adapters, Tensor inner,
                 Tensor output);
void adapted_linear(Context& context, const CpuWeight& weight, const float* bias, const LoraUse& lora,
                    Tensor input, Tensor output);

}  // namespace shoal::cpu
