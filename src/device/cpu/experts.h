#pragma once

#include "device/cpu/context.h"
#include "device/device.h"

namespace shoal::cpu {

// The Device's operations of the same names.
void route(const Context& context, const Router& router, Tensor logits, const Routes& routes,
           ExpertLoad& load);
void expert_linear(Context& context, const ExpertProjection& projection, const Routes& routes, Tensor input,
                   Tensor output);
void combine_experts(const Context& context, const Routes& routes, Tensor rows, bool accumulates,
                     Tensor sums);

}  // namespace shoal::cpu
