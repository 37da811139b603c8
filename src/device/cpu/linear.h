#pragma once

#include <functional>
#include <span>
#include <vector>

#include "device/cpu/context.h"
#include "device/device.h"

namespace shoal::cpu {

// The CPU computes on a matrix where the loader left it, which may be the checkpoint's own pages.
struct CpuWeight final : Weight {
  CpuWeight(Context& context, Matrix matrix);

  std::vector<MatrixPiece> pieces;
  std::vector<ByteCodebook> byte_codebook;  // per piece
};

// Other work for the threads of a matrix multiplication, which spares waking them again.
struct SideTasks {
  int64_t count = 0;
  std::function<void(int64_t)> run;
};

// Exact if `segment` is positive.
void linear(Context& context, const CpuWeight& weight, const float* bias, int64_t segment, Tensor input,
            Tensor output, SideTasks side = {});

struct Product {
  const CpuWeight* weight = nullptr;
  const float* bias = nullptr;
  Tensor input;  // of up to kMaxMatmulTokens
  Tensor output;
};

// `linear` for matrices of one shape, which the threads share out as if they were one.
void linear_together(Context& context, std::span<const Product> products);
void add_embeddings(Context& context, const CpuWeight& table, int64_t first_id, const int32_t* ids,
                    float scale, Tensor output);

}  // namespace shoal::cpu
