#pragma once

#include "device/cpu/context.h"

// The attention operations of Device, cut into tiles for the kernels.

namespace shoal::cpu {

void write_cache(const Context& context, const Heads& heads, Tensor keys, Tensor values, const int32_t* slots,
                 const KvCache& cache);
void attend_cached(const Context& context, const Heads& heads, int64_t window, const PagedBatch& batch,
                   const KvCache& cache, Tensor queries, Tensor output);
void attend(Context& context, const Heads& heads, int64_t groups, Tensor queries, Tensor keys, Tensor values,
            Tensor output);

}  // namespace shoal::cpu
