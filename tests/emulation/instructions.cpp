// The instructions that a whole warp runs, by the layouts in the PTX manual.

#include <algorithm>

#include "device/cuda/kernels/hopper_ptx.cuh"
#include "emulation/machine.h"

namespace shoal::emulation {
namespace {

struct Shuffle {
  uint32_t value;
  unsigned source_lane;
  uint32_t result = 0;
};

void run_shuffle(const WarpOperands& lanes) {
  for (void* operands : lanes) {
    auto& lane = *static_cast<Shuffle*>(operands);
    lane.result = static_cast<Shuffle*>(lanes[lane.source_lane % kLanes])->value;
  }
}

// Elements in the manual's order: the low half of each register first.
struct Matmul {
  std::array<uint16_t, 8> a;
  std::array<uint16_t, 4> b;
  float4 c;
};

using Left = std::array<std::array<float, 16>, 16>;
using Right = std::array<std::array<float, 8>, 16>;

float widened(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// These follow "Matrix Fragments for mma.m16n8k16 with floating point type".
template <typename Operands>
Left left_factor(const WarpOperands& lanes) {
  Left a = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int row = (lane >> 2) + (i < 2 || (i >= 4 && i < 6) ? 0 : 8);
      a[row][(lane % 4 * 2) + (i & 1) + (i >= 4 ? 8 : 0)] =
          widened(static_cast<Operands*>(lanes[lane])->a[i]);
    }
  }
  return a;
}

template <typename SumsOfLane>
void add_product(const Left& a, const Right& b, const SumsOfLane& sums_of) {
  Right product = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const float* upper = &product[lane >> 2][lane % 4 * size_t{2}];
    const float* lower = &product[(lane >> 2) + 8][lane % 4 * size_t{2}];
    float4& c = sums_of(lane);
    c = {c.x + upper[0], c.y + upper[1], c.z + lower[0], c.w + lower[1]};
  }
}

void run_matmul(const WarpOperands& lanes) {
  const auto lane_at = [&](int lane) -> Matmul& { return *static_cast<Matmul*>(lanes[lane]); };
  Right b = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      b[(lane % 4 * 2) + (i & 1) + (i >= 2 ? 8 : 0)][lane >> 2] = widened(lane_at(lane).b[i]);
    }
  }
  add_product(left_factor<Matmul>(lanes), b, [&](int lane) -> float4& { return lane_at(lane).c; });
}

struct SharedMatmul {
  std::array<uint16_t, 8> a;
  uint32_t b;
  int groups;
  float4* c;
};

// A warp's quarter of wgmma, whose right factor has the "128B swizzle mode" of the manual.
void run_shared_matmul(const WarpOperands& lanes) {
  const auto lane_at = [&](int lane) -> SharedMatmul& { return *static_cast<SharedMatmul*>(lanes[lane]); };
  const Left a = left_factor<SharedMatmul>(lanes);
  for (int group = 0; group < lane_at(0).groups; ++group) {
    Right b = {};
    for (int column = 0; column < 8; ++column) {
      for (int k = 0; k < 16; k += 2) {
        const uint32_t address = lane_at(0).b + (((8 * group) + column) * 128) + (2 * k);
        const uint32_t pair = cuda::load_shared(address ^ ((address >> 3) & 0x70));
        b[k][column] = widened(static_cast<uint16_t>(pair));
        b[k + 1][column] = widened(static_cast<uint16_t>(pair >> 16));
      }
    }
    add_product(a, b, [&](int lane) -> float4& { return lane_at(lane).c[group]; });
  }
}

struct MatrixLoad {
  const uint16_t* row;
  std::array<uint16_t, 8> result = {};
};

// "Warp-level matrix load instruction: ldmatrix", with .x4
template <bool kIsTransposed>
void run_matrix_load(const WarpOperands& lanes) {
  const auto lane_at = [&](int lane) -> MatrixLoad& { return *static_cast<MatrixLoad*>(lanes[lane]); };
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 8; ++i) {
      int row = lane / 4;
      int column = (lane % 4 * 2) + (i % 2);
      if (kIsTransposed) std::swap(row, column);
      lane_at(lane).result[i] = lane_at((i / 2 * 8) + row).row[column];
    }
  }
}

uint4 load_matrices(WarpInstruction instruction, const void* row) {
  require(is_shared(row, sizeof(uint4)) && reinterpret_cast<uintptr_t>(row) % sizeof(uint4) == 0,
          "ldmatrix needs aligned rows in shared memory");
  MatrixLoad operands = {static_cast<const uint16_t*>(row)};
  run_as_warp(instruction, &operands);
  return std::bit_cast<uint4>(operands.result);
}

}  // namespace

uint32_t shuffle(unsigned lanes, uint32_t value, unsigned source_lane) {
  require(lanes == 0xFFFFFFFF, "only shuffles of whole warps are emulated");
  Shuffle operands = {value, source_lane};
  run_as_warp(run_shuffle, &operands);
  return operands.result;
}

}  // namespace shoal::emulation

namespace shoal::cuda {

void multiply_add(const uint4& a, const uint2& b, float4& c) {
  using emulation::Matmul;
  Matmul operands = {std::bit_cast<decltype(Matmul::a)>(a), std::bit_cast<decltype(Matmul::b)>(b), c};
  emulation::run_as_warp(emulation::run_matmul, &operands);
  c = operands.c;
}

void multiply_add_from_shared(const uint4& a, uint32_t b, int groups, float4* c) {
  using emulation::SharedMatmul;
  SharedMatmul operands = {std::bit_cast<decltype(SharedMatmul::a)>(a), b, groups, c};
  emulation::run_as_warp(emulation::run_shared_matmul, &operands);
}

uint4 load_matrices(const void* row) {
  return emulation::load_matrices(emulation::run_matrix_load<false>, row);
}

uint4 load_matrices_transposed(const void* row) {
  return emulation::load_matrices(emulation::run_matrix_load<true>, row);
}

}  // namespace shoal::cuda
