// The instructions that a whole warp runs, by the layouts in the PTX manual.

#include <algorithm>

#include "device/cuda/kernels/ptx.cuh"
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
  std::array<float, 4> c;
};

// "Matrix Fragments for mma.m16n8k16 with floating point type"
void run_matmul(const WarpOperands& lanes) {
  const auto widened = [](uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); };
  std::array<std::array<float, 16>, 16> a = {};
  std::array<std::array<float, 8>, 16> b = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& mine = *static_cast<Matmul*>(lanes[lane]);
    const int group = lane >> 2;
    const int in_group = lane % 4;
    for (int i = 0; i < 8; ++i) {
      const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      a[row][(in_group * 2) + (i & 1) + (i >= 4 ? 8 : 0)] = widened(mine.a[i]);
    }
    for (int i = 0; i < 4; ++i) b[(in_group * 2) + (i & 1) + (i >= 2 ? 8 : 0)][group] = widened(mine.b[i]);
  }
  std::array<std::array<float, 8>, 16> product = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    auto& mine = *static_cast<Matmul*>(lanes[lane]);
    for (int i = 0; i < 4; ++i) {
      mine.c[i] += product[(lane >> 2) + (i >= 2 ? 8 : 0)][(lane % 4 * 2) + (i & 1)];
    }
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
  Matmul operands = {std::bit_cast<decltype(Matmul::a)>(a), std::bit_cast<decltype(Matmul::b)>(b),
                     std::bit_cast<decltype(Matmul::c)>(c)};
  emulation::run_as_warp(emulation::run_matmul, &operands);
  c = std::bit_cast<float4>(operands.c);
}

uint4 load_matrices(const void* row) {
  return emulation::load_matrices(emulation::run_matrix_load<false>, row);
}

uint4 load_matrices_transposed(const void* row) {
  return emulation::load_matrices(emulation::run_matrix_load<true>, row);
}

}  // namespace shoal::cuda
