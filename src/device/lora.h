#pragma once

#include <cstdint>

#include "device/tensor.h"

// The operands of LoRA, which adds B (A x) to a matrix's outputs. Pointers are to device memory.

namespace shoal {

inline constexpr int32_t kNoAdapter = -1;

// Which adapter each row of a tensor takes.
struct RowAdapters {
  constexpr int32_t of(int64_t row) const {
    if (ids == nullptr) return of_all;
    return ids[order != nullptr ? order[row] : row];
  }
  // For the tensor's rows from this one on.
  constexpr RowAdapters from(int64_t row) const {
    if (ids == nullptr) return *this;
    return order != nullptr ? RowAdapters{ids, order + row} : RowAdapters{ids + row};
  }
  constexpr bool is_none() const { return ids == nullptr && of_all == kNoAdapter; }

  const int32_t* ids = nullptr;
  const int32_t* order = nullptr;  // if the rows have been rearranged, where each was
  int32_t of_all = kNoAdapter;     // without ids
};

inline constexpr int64_t kLoraTileOutputs = 32;

// One adapter's factors for one matrix. They are float32 or bfloat16.
struct LoraFactors {
  constexpr int64_t rank() const { return a.rows; }

  Tensor a;  // [rank][inputs], contiguous; without rows if the adapter leaves the matrix alone
  Tensor b;  // times the adapter's scale, as [tile * rank + r][kLoraTileOutputs], padded with zeros
  Range outputs;
};

// All adapters' factors for matrices that are fused along their outputs.
struct LoraTable {
  constexpr const LoraFactors& of(int32_t adapter, int64_t part) const {
    return factors[(adapter * parts) + part];
  }
  // Of the tensor between the factors, where each part has `max_rank` columns.
  constexpr int64_t inner_width() const { return parts * max_rank; }

  const LoraFactors* factors = nullptr;
  int64_t parts = 0;
  int64_t max_rank = 0;
  int64_t max_outputs = 0;  // of a part
  DType dtype = DType::f32;
};

struct LoraUse {
  const LoraTable& table;
  RowAdapters adapters;
  Tensor inner;  // float32, for the operation's own use
};

}  // namespace shoal
