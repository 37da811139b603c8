#pragma once

#include "device/cpu/context.h"
#include "device/lora.h"

namespace shoal::cpu {

void lora_shrink(Context& context, const LoraTable& table, const RowAdapters& adapters, int64_t segment,
                 Tensor input, Tensor inner);
void lora_expand(const Context& context, const LoraTable& table, const RowAdapters& adapters, Tensor inner,
                 Tensor output);

}  // namespace shoal::cpu
