#pragma once

#include "device/cpu/context.h"

// The Device's operations of the same names, cut into tasks.

namespace shoal::cpu {

void convolve(const Context& context, const Convolution& convolution, const PagedBatch& batch, Tensor states,
              Tensor input, Tensor output);
void delta_rule(const Context& context, const DeltaHeads& heads, const PagedBatch& batch, Tensor states,
                const DeltaInputs& inputs, Tensor output);

}  // namespace shoal::cpu
